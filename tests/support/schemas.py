"""Values for a request's fields, drawn from its JSON schema, with a liking for the edges."""

_INTEGERS = (0, 1, 2, 10, -1, -2, 255, 300, 100_000, 2**31, 2**63, -(2**63) - 1)
_NUMBERS = (0.0, 1.0, 0.5, 2.0, -1.0, -0.0, 1e-9, 1e-45, 1e39, 1e308, -1e308)
# None of them names a file or an address.
_TEXTS = (
    "",
    "x",
    "0",
    "-1",
    "300",
    "(",
    "[a-",
    "{}",
    '{"type": 7}',
    "root ::= x",
    "\0",
    "é" * 3000,
    "</think>",
)
_ANYTHING = [{"type": kind} for kind in ("integer", "number", "string", "boolean", "null", "array", "object")]
_DEEPEST = 7


def drawn(schema, schemas, random, depth=0):
    """`schemas` holds what a `$ref` may name."""

    def inner(one):
        return drawn(one, schemas, random, depth + 1)

    if not isinstance(schema, dict) or not schema.keys() & {
        "$ref",
        "const",
        "enum",
        "anyOf",
        "oneOf",
        "type",
    }:
        return inner(random.choice(_ANYTHING))
    if "$ref" in schema:
        return drawn(schemas[schema["$ref"].rpartition("/")[2]], schemas, random, depth)
    if "const" in schema or "enum" in schema:
        return random.choice(schema.get("enum") or [schema["const"]])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return drawn(
            random.choice([one for one in choices if one != {"type": "null"}]), schemas, random, depth
        )
    count = random.choice([0, 1, 1, 2]) * (depth < _DEEPEST)
    if schema["type"] == "array":
        return [inner(schema.get("items")) for _ in range(count)]
    if schema["type"] == "object" and (properties := schema.get("properties")):
        wanted = [*schema.get("required", []), *random.choices(list(properties), k=count)]
        return {name: inner(properties[name]) for name in dict.fromkeys(wanted)}
    if schema["type"] == "object":
        return {random.choice(_TEXTS): inner(schema.get("additionalProperties")) for _ in range(count)}
    plain = {"integer": _INTEGERS, "number": _NUMBERS, "string": _TEXTS, "boolean": (True, True, False)}
    return random.choice(plain.get(schema["type"], [None]))
