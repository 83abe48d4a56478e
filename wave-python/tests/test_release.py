"""Every Python name of each release is still there, and takes the calls that it took.

The names are read from the package's source, its stubs and the registry, so this needs no PyTorch. Run as a script,
it lists those that a new release adds.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
import wave_rs
from wave_rs._library import entries

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
LISTINGS = [FIXTURES / f"python-{release}.txt" for release in ["0.1.0", "0.1.1"]]
PACKAGE = Path(wave_rs.__file__).parent


def interface() -> dict[str, str]:
    """Each public name, and what follows it in the listing: `(parameters)`, `: bases` or ` = value`."""
    found: dict[str, str] = {}
    for parts in [[], ["torch"], ["transformers"]]:
        file = module_file(PACKAGE.joinpath(*parts))
        exported = definition(file, "__all__")
        assert isinstance(exported, ast.Assign)
        for name in ast.literal_eval(exported.value):
            found.update(described(".".join(["wave_rs", *parts, name]), definition(file, name)))
    return found | {f"wave_rs.torch.{entry.name}": str(entry.signature()) for entry in entries()}


def module_file(path: Path) -> Path:
    return next(it for it in [path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi")] if it.exists())


def definition(file: Path, name: str) -> ast.stmt:
    for statement in ast.parse(file.read_text()).body:
        match statement:
            case ast.FunctionDef(name=it) | ast.ClassDef(name=it) | ast.Assign(targets=[ast.Name(id=it)]) if it == name:
                return statement
            case ast.ImportFrom(module=str(module), names=names, level=level) if level > 0:
                for imported in names:
                    if (imported.asname or imported.name) == name:
                        source = module_file(file.parents[level - 1].joinpath(*module.split(".")))
                        return definition(source, imported.name)
    raise LookupError(f"{file} does not define `{name}`")


def described(name: str, statement: ast.stmt) -> Iterator[tuple[str, str]]:
    match statement:
        case ast.FunctionDef(args=parameters):
            for parameter in ast.walk(parameters):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            yield name, f"({ast.unparse(parameters)})"
        case ast.ClassDef(bases=bases, body=body):
            yield name, f": {', '.join(map(ast.unparse, bases)) or 'object'}"
            for method in body:
                if isinstance(method, ast.FunctionDef) and not re.match("_[a-z]", method.name):
                    yield from described(f"{name}.{method.name}", method)
        case ast.Assign(value=value):
            yield name, f" = {ast.unparse(value)}"


def signature(parameters: str) -> inspect.Signature:
    return inspect.signature(eval(f"lambda {parameters[1:-1]}: None", {}))


def takes_every_call(new: inspect.Signature, old: inspect.Signature) -> bool:
    def positional(of: inspect.Signature) -> list[str]:
        return [name for name, it in of.parameters.items() if it.kind is not it.KEYWORD_ONLY]

    def is_kept(was: inspect.Parameter) -> bool:
        now = new.parameters.get(was.name)
        if now is None or now.kind not in (was.kind, now.POSITIONAL_OR_KEYWORD):
            return False
        return was.default is was.empty or bool(now.default == was.default)

    added = [it for name, it in new.parameters.items() if name not in old.parameters]
    in_order = positional(new)[: len(positional(old))] == positional(old)
    return in_order and all(map(is_kept, old.parameters.values())) and all(it.default is not it.empty for it in added)


def released() -> Iterator[tuple[str, str]]:
    for line in (line for listing in LISTINGS for line in listing.read_text().splitlines()):
        name, _, rest = line.partition("\t")
        yield name, rest


def test_every_released_name_takes_the_calls_that_it_took() -> None:
    now = interface()
    for name, was in released():
        assert name in now
        if was.startswith("("):
            assert takes_every_call(signature(now[name]), signature(was)), f"{name}{was} is now {now[name]}"
        else:
            assert now[name] == was, name


def test_the_native_classes_have_the_released_parameters() -> None:
    """The stubs could say one thing and the module another."""
    methods = [(name.split(".")[1:], was) for name, was in released() if name.split(".")[1][0].isupper()]
    for (owner, method), was in (it for it in methods if len(it[0]) == 2):
        cls, (_, *parameters) = getattr(wave_rs, owner), signature(was).parameters.values()
        if method == "__call__":
            # A slot has no signature to ask for. `test_kernels.py` passes all of its parameters by name.
            assert "__call__" in vars(cls)
            continue
        now = list(inspect.signature(cls if method == "__new__" else getattr(cls, method)).parameters.values())
        now = now if method == "__new__" else now[1:]
        assert takes_every_call(inspect.Signature(now), inspect.Signature(parameters)), f"{owner}.{method}"
    assert issubclass(wave_rs.Error, Exception)


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("(a, b=1, d=0, *, c=2, e=0)", True),
        ("(a, b=1, c=2)", True),
        ("(a, b=1)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, d=0, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=5, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, *, c=2, e)", False),
    ],
)
def test_a_break_is_noticed(new: str, is_kept: bool) -> None:
    assert takes_every_call(signature(new), signature("(a, b=1, *, c=2)")) == is_kept


if __name__ == "__main__":
    listed = set(released())
    for entry in interface().items():
        if entry not in listed:
            print(*entry, sep="\t")
