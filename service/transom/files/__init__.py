"""Records from files: JSON Lines, `kcat -J` dumps, CSV and Avro containers, read in bounded memory."""

from transom.files.chunks import Chunk
from transom.files.record_file import FileOptions, RecordFile, open_records

__all__ = ["Chunk", "FileOptions", "RecordFile", "open_records"]
