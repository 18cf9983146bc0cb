"""Why a run has no figures."""


class RunError(Exception):
    """An engine failed, stalled or gave wrong rows. The other runs go on."""
