"""Parse and format formulas, using patsy's infix parser with R's tokens and precedence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from patsy import PatsyError
from patsy.infix_parser import Operator, ParseNode, Token, infix_parse
from patsy.origin import Origin

from glmkit.errors import GlmkitError

MAX_DEPTH = 60

# A name can contain any letter or combining mark: all non-ASCII characters except spaces and quotes.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s‘’“”−×])"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{_LETTER}+(?:::{_LETTER}+)?)
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<operator>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||[-+*/^:~<>=!&|%,()\[\]])""",
    re.VERBOSE | re.DOTALL,
)
# From the lowest precedence to the highest. A leading "u" marks a prefix operator.
_PRECEDENCE = (
    ", ; = ; ~ u~ ; | || ; & && ; u! ; == != < > <= >= ; + - ; * / // % ; %in% %% %/% ; : ; "
    "u+ u- uinvert ; ^ ** ; call method ; ugroup ulist"
)
_OPERATORS = [
    Operator(symbol, 1 if symbol.startswith("u") else 2, precedence)
    for precedence, symbols in enumerate(_PRECEDENCE.split(";"))
    for symbol in symbols.split()
]
_ATOMS = ("number", "name", "quoted", "string", "empty")
_HINTS = {"$": " Write the column's name alone, without its table."}


class Node(NamedTuple):
    """A node of the syntax tree.

    ``text`` is an atom's source text, an operator, a function's or keyword's name, or a sum's signs.
    A method's first argument is its receiver.
    """

    kind: str
    text: str
    args: tuple[Node, ...] = ()


def parse(formula: str) -> tuple[Node | None, Node]:
    """Return the left side of `formula` (None if it has none) and its right side."""
    try:
        tree = infix_parse(_tokenize(formula), _OPERATORS, _ATOMS)
        if tree.type not in ("~", "u~"):
            raise GlmkitError(f"The formula {formula!r} needs a '~', as in 'y ~ x + z'.")
        sides = [_convert_tree(side, 0) for side in tree.args]
    except PatsyError as error:
        raise _build_syntax_error(error.message, error.origin) from None
    return (sides[0] if len(sides) == 2 else None), sides[-1]


def parse_expression(text: str) -> Node:
    """Parse an expression that is not a whole formula, such as ``age >= 18``."""
    try:
        return _convert_tree(infix_parse(_tokenize(text, is_formula=False), _OPERATORS, _ATOMS), 0)
    except PatsyError as error:
        raise _build_syntax_error(error.message, error.origin) from None


def _build_syntax_error(message: str, origin: Origin | None) -> GlmkitError:
    message = message.replace("a noun", "a variable").replace("the expression", "the formula").rstrip(".")
    return GlmkitError(f"Cannot read the formula: {message}.\n{origin.caretize(indent=4) if origin else ''}")


def _tokenize(formula: str, is_formula: bool = True) -> Iterator[Token]:
    """Yield tokens in which calls, groups and lists are operators, so that one infix grammar parses all."""
    position, previous = 0, ""
    brackets: list[str] = []
    while position < len(formula):
        match = _TOKEN.match(formula, position)
        origin = Origin(formula, position, match.end() if match else position + 1)
        if match is None:
            symbol = formula[position]
            hint = _HINTS.get(symbol, " Close any open quote, and put unusual column names in `backticks`.")
            raise _build_syntax_error(f"unexpected {symbol!r}.{hint}", origin)
        kind, text, position = str(match.lastgroup), match.group(), match.end()
        after_value = previous in (*_ATOMS, ")", "]")
        if kind == "space":
            continue
        if kind != "operator":
            if previous == ")" and kind == "name" and text.startswith(".") and text != ".":
                yield Token("method", origin)
                text = text[1:]
            elif after_value:
                hint = "Join terms with '+', and put column names that have spaces in `backticks`"
                raise _build_syntax_error(f"expected an operator before {text!r}. {hint}", origin)
            yield Token(kind, origin, text)
        elif text in ("(", "["):
            if after_value and text == "[":
                raise _build_syntax_error("indexing is not supported. Compute the value beforehand", origin)
            brackets.append(")" if text == "(" else "]")
            yield Token("call" if after_value else "ugroup" if text == "(" else "ulist", origin)
            yield Token(Token.LPAREN, origin)
        elif text in (")", "]"):
            if not brackets or brackets.pop() != text:
                raise _build_syntax_error(f"unmatched {text!r}", origin)
            if previous in ("(", "[", ","):
                yield Token("empty", origin, "")
            yield Token(Token.RPAREN, origin)
        elif after_value:
            yield Token(text, origin)
        else:
            yield Token("uinvert" if text == "~" and (brackets or not is_formula) else "u" + text, origin)
        previous = text if kind == "operator" else kind
    if not previous:
        raise GlmkitError("The formula is empty. Write it as 'y ~ x + z'.")


def _flatten_chain(tree: ParseNode, operators: tuple[str, ...]) -> tuple[list[str], list[ParseNode]]:
    """Flatten ``a + b - c`` without recursion, because it can have thousands of operands."""
    symbols, members = [], []
    while tree.type in operators:
        symbols.append(tree.type)
        members.append(tree.args[1])
        tree = tree.args[0]
    return symbols[::-1], [tree, *members[::-1]]


def _convert_tree(tree: ParseNode, depth: int) -> Node:
    kind, depth = tree.type, depth + 1
    if depth > MAX_DEPTH:
        raise GlmkitError("The formula is nested too deeply. Compute its inner parts as columns.")
    if kind in ("empty", ",", "=", "~", "u~", "method"):
        description = {"empty": "empty brackets", "method": "attribute"}.get(kind, repr(kind[-1]))
        raise _build_syntax_error(f"unexpected {description}", tree.token.origin)
    if kind in _ATOMS:
        return Node(kind, tree.token.extra)
    if kind in ("+", "-"):
        signs, members = _flatten_chain(tree, ("+", "-"))
        return Node("sum", "+" + "".join(signs), tuple(_convert_tree(member, depth) for member in members))
    if kind in ("^", "**"):  # the only right-associative operator
        symbols, members = _flatten_chain(tree, ("^", "**"))
        node = _convert_tree(members.pop(), depth + len(symbols))
        for symbol in reversed(symbols):
            node = Node("binary", symbol, (_convert_tree(members.pop(), depth + len(symbols)), node))
        return node
    if kind == "call":
        return _convert_call(tree, depth)
    if kind == "ulist" or (kind == "ugroup" and tree.args[0].type == ","):
        return Node("list", "[]" if kind == "ulist" else "()", _convert_arguments(tree.args[0], depth))
    args = tuple(_convert_tree(arg, depth) for arg in tree.args)
    if kind == "ugroup":
        return Node("group", "", args)
    return (
        Node("binary", kind, args) if len(args) == 2 else Node("unary", kind[1:].replace("invert", "~"), args)
    )


def _convert_call(tree: ParseNode, depth: int) -> Node:
    function, arguments = tree.args[0], _convert_arguments(tree.args[1], depth)
    if function.type == "name":
        return Node("call", function.token.extra, arguments)
    if function.type == "method":
        receiver, method = function.args
        return Node("method", method.token.extra, (_convert_tree(receiver, depth), *arguments))
    raise _build_syntax_error("expected an operator before '('", tree.token.origin)


def _convert_arguments(tree: ParseNode, depth: int) -> tuple[Node, ...]:
    arguments = []
    for member in _flatten_chain(tree, (",",))[1]:
        if member.type == "=" and member.args[0].type == "name":
            arguments.append(
                Node("keyword", member.args[0].token.extra, (_convert_tree(member.args[1], depth),))
            )
        elif member.type != "empty":
            arguments.append(_convert_tree(member, depth))
    return tuple(arguments)


def format_node(node: Node) -> str:
    """Format `node` with patsy's spacing."""
    args = [format_node(arg) for arg in node.args]
    match node.kind:
        case "quoted":
            return quote_name(unquote_node(node))
        case "sum":
            return args[0] + "".join(f" {sign} {arg}" for sign, arg in zip(node.text[1:], args[1:]))
        case "binary":
            return (":" if node.text == ":" else f" {node.text} ").join(args)
        case "unary":
            return node.text + args[0]
        case "group":
            return f"({args[0]})"
        case "list":
            return node.text[0] + ", ".join(args) + node.text[1]
        case "keyword":
            return f"{node.text}={args[0]}"
        case "call":
            return f"{node.text}({', '.join(args)})"
        case "method":
            return f"{args[0]}.{node.text}({', '.join(args[1:])})"
    return node.text


def quote_name(name: str) -> str:
    """Return the column `name` with backticks, if a formula needs them."""
    match = _TOKEN.match(name)
    if match and match.lastgroup == "name" and match.end() == len(name) and name != ".":
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def unquote_node(node: Node) -> str:
    """Return the contents of a string or a backticked name, or a plain name unchanged."""
    if node.kind == "name":
        return node.text
    return re.sub(r"""\\([\\`'"])""", r"\1", node.text[1:-1])


def get_column_name(node: Node) -> str | None:
    """Return the column name if `node` is ``x``, a backticked name or ``Q("x")``, and otherwise None."""
    if node.kind in ("name", "quoted"):
        return unquote_node(node)
    if node[:2] == ("call", "Q") and [arg.kind for arg in node.args] == ["string"]:
        return unquote_node(node.args[0])
    return None


def walk(node: Node) -> Iterator[Node]:
    """Yield `node` and all its descendants."""
    yield node
    for arg in node.args:
        yield from walk(arg)
