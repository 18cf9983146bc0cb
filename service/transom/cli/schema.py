"""`transom schema`"""

import json


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from transom.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))
