"""The input of each workload, and the rows that it must give."""
