"""Random JSON records, most of them nearly right, and what each decoder makes of them."""

import json

from tests.unit.formats.feeding import NOW, T0, batch, settings
from transom.formats import make_decoder
from transom.native import NativeValues
from transom.records import Batch

TYPES = ["int", "float", "bool", "string", "timestamp", "decimal(12,2)"]
PATHS = ["a", "b", "n.x", "n.y.z", "$.m.x", "$['é \"']"]
NAMES = ['"a"', '"b"', '"x"', '"y"', '"z"', '"n"', '"m"', '"ts"', '"other"', r'"\u0061"', r'"é \""', '""']
NUMBERS = """
    0 -0 -0.0 1 -7 1.0 1.50 1.005 1e3 1E-2 1e+2 2.5e-324 1e308 1e999 -1e999 0.1 9007199254740993
    9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809 1767225600000000000
    123456789012345678901234567890 0.30000000000000004441 01 1. .5 +1 - 1e NaN Infinity -Infinity 0x1 1_0
""".split()  # noqa: SIM905
TEXTS = [
    *(
        "",
        " ",
        "x",
        "é",
        "日本語",
        "12",
        "1.5",
        " 1",
        "true",
        "null",
        "2026-01-01T00:10:00Z",
        "longer than twelve",
    ),
    *(
        r"\n",
        r"\"",
        r"\\",
        r"\/",
        r"\u0031",
        r"\u0000",
        r"\ud83d\ude00",
        r"\ud83d",
        r"\ude00",
        r"\u12",
        r"\x",
    ),
    *("\t", "\x7f", r"{\"x\": 1}", "[", "{"),
]
USUAL = {
    "int": lambda chance: chance.randrange(-1000, 10**12),
    "float": lambda chance: chance.uniform(-1, 1) * 10 ** chance.randint(-20, 20),
    "bool": lambda chance: chance.random() < 0.5,
    "string": lambda chance: chance.choice(["a", "é\n", "a string of some length"]),
    "timestamp": lambda chance: chance.choice([T0, T0, "2026-01-01T00:00:01Z"]),
    "decimal(12,2)": lambda chance: chance.choice([chance.randrange(10**6) / 100, "1.20"]),
}
STYLES = [{}, {"ensure_ascii": False}, {"indent": 1}, {"ensure_ascii": False, "separators": (",", ":")}]
_STEPS = dict(zip(PATHS, [["a"], ["b"], ["n", "x"], ["n", "y", "z"], ["m", "x"], ['é "']], strict=True))


def random_fields(chance):
    paths = chance.sample(PATHS, chance.randint(0, 4))
    return {f"f{at}": {"type": chance.choice(TYPES), "path": path} for at, path in enumerate(paths)}


def any_value(chance, depth=0):
    kind = chance.randrange(7 if depth < 3 else 5)
    if kind < 2:
        return chance.choice(NUMBERS)
    if kind < 4:
        return f'"{chance.choice(TEXTS)}"'
    if kind == 4:
        if chance.random() < 0.1:
            levels = chance.choice([97, 99, 100, 198, 199, 200, 201])
            return "[" * levels + "]" * levels
        return chance.choice(["true", "false", "null", "null", "tru"])
    items = [any_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    if kind == 5:
        return f"[{', '.join(items)}]"
    return "{" + ",".join(f"{chance.choice(NAMES)}:{item}" for item in items) + "}"


def random_record(chance, fields, oddness, styles):
    odd, document = {}, {}
    leaves = [(_STEPS[it["path"]], it["type"]) for it in fields.values()]
    for steps, kind in [(["ts"], "int"), (["other"], "string"), *leaves]:
        holder = document
        for step in steps[:-1]:
            holder = holder.setdefault(step, {})
        holder[steps[-1]] = T0 if steps == ["ts"] else USUAL[kind](chance)
        if chance.random() < oddness:
            holder[steps[-1]] = mark = f"@{len(odd)}"
            odd[f'"{mark}"'] = any_value(chance)
    text = json.dumps(document, **chance.choice(styles))
    for mark, value in odd.items():
        text = text.replace(mark, value)
    if chance.random() < oddness:
        text = f"{text[:-1]},{chance.choice(NAMES)}:{any_value(chance)}}}"
    return damaged(chance, text.encode()) if chance.random() < oddness else text.encode()


def damaged(chance, value):
    at = chance.randrange(len(value))
    inserted = chance.choice(
        [bytes([chance.randrange(256)]), b",", b" ", b"\x0c", b"\xed\xa0\x80", b'"', b"}"]
    )
    return chance.choice(
        [
            value[:at] + inserted + value[at + chance.randrange(2) :],
            value[:at] + inserted + value[at:],
            value[:at] + value[at + 1 :],
            value[:at],
            value + inserted,
            value + value,
            b"\0\0\0\0\7" + value,
            b"\0" + value[:at],
            b"\xef\xbb\xbf" + value,
            any_value(chance).encode(),
            None,
        ]
    )


def natively(values):
    import transom_native

    plain = batch(values)
    return Batch(plain.frame, NativeValues(transom_native.Values(plain.values)), plain.headers)


def assert_read_alike(fields, batches):
    """Each decoder takes the batches in turn, and so learns the feed's spellings as it would on Kafka."""
    given = settings(fields, {"field": "ts"})
    python, native = make_decoder(given, None), make_decoder(given, None)
    for values in batches:
        expected, found = python.decode(batch(values), NOW), native.decode(natively(values), NOW)
        assert found.schema == expected.schema
        for row in () if found.equals(expected) else range(len(values)):
            assert found.row(row) == expected.row(row), (values[row], found.row(row), expected.row(row))


def check_seed(chance, rows):
    fields = random_fields(chance)
    oddness = chance.choice([0.005, 0.05, 0.3])
    styles = chance.sample(STYLES, chance.choice([1, 3]))  # with one, neighbours differ only in their values
    assert_read_alike(
        fields, [[random_record(chance, fields, oddness, styles) for _ in range(rows)] for _ in range(2)]
    )
