"""Splitting a shell script into steps, and classifying them. The patterns are RE2 syntax."""

import re

from archaeology.text.patterns import compile_re2, join_pattern_lines

MAX_SCRIPT_LENGTH = 20_000
# RE2 has no backreference, so a here-document ends at the first line that is one upper-case word.
_TOKEN = join_pattern_lines(
    r"""(?:<<-? ?['"]?[A-Z]\w*(?s:.*?)\n[ \t]*[A-Z][A-Z_]+(?m:$)|'[^']*'?|"(?:[^"\\]|\\(?s:.))*"?|\\(?s:.)
    |\$\([^()]*\)|>&|&>|[^;&|\n])"""
)
_SIMPLE_TOKEN = r"""(?:'[^']*'|"[^"]*"|[^;&|\n'"])"""
# A comment, or a pipeline. Group 1 is its first command, with the `echo` that provides the input.
STEP = rf"\s*(?:#.*|((?:(?:echo|printf) {_SIMPLE_TOKEN}*\| )?{_TOKEN}+)(?:\|&?\s*{_TOKEN}+)*)"
# Applied in order to a step, to remove what does not change which command runs.
STEP_REWRITES = (
    (r"(?:\\\n|\s)+", " "),
    (r" (?:[\d&]?>>?(?:&\d| ?[^\s)]+)|< ?/dev/null)", ""),
    (
        join_pattern_lines(
            r"""^(?:[({!] ?|(?:if|then|else|do|sudo|time|env|nohup|g?timeout \w+|rtk(?: proxy)?)[ ]
            |\w+=(?:"[^"]*"|'[^']*'|\$\([^()]*\)|\S*)(?: |$))+"""
        ),
        "",
    ),
    (r"^([^(]*)\) ?$", r"\1"),
)
SHELL_SETUP = join_pattern_lines(
    r"""^(?:(?:cd|pushd|popd|export|unset|source|\.|set|sleep|wait|exit|true|done|fi|esac|\})(?: |$)
    |(?:echo|printf)(?:[^|'"]|'[^']*'|"[^"]*")*$|$)"""
)
# Group 1 is the directory, without what precedes its first literal component.
DIRECTORY_CHANGE = r"""^(?:cd|pushd) ['"]?(?:(?:\.\.?|~|\$[^/]*)/)*/?([^'"]*?)/?['"]?$"""
READ_ONLY_COMMAND = join_pattern_lines(
    r"""^(?:(?:ls|ll|cat|head|tail|[eu]?grep|rg|find|fd|sed -n|nl|wc|pwd|which|type|tree|stat|file|diff|cmp
    |awk|jq|date|test|\[\[?|for|while|command|ps|pgrep|lsof|du|sort|printenv|Get-\w+|Select-String
    |git (?:-C \S+ |--no-pager )?(?:status|diff|log|show|branch|grep|ls-\w+|rev-\w+|remote|blame|check-ignore
    |config (?:\S+ )?--get\S*)
    |gh (?:api|\w+ (?:view|list|diff|checks)))(?: |$)|\S+ (?:\S+ ){0,3}--(?:help|version)\b)"""
)
REMOTE_QUERY_PREFIX = "gh "  # Such a command is read-only, but its non-zero exit code is always an error.
# What starts a runner, as in `uv run pytest`.
LAUNCHER = join_pattern_lines(
    r"""^(?:(?:npx(?: -y| --yes)?|bunx|uvx|xcrun|(?:pnpm|npm|yarn|bundle|mise) (?:exec|dlx)(?: --)?
    |(?:uv|poetry|pipenv|pdm|hatch) run(?: --\S+)*|\S*python[\d.]*(?:\.exe)? -m) |\S*bin/)+"""
)
_TASK_RUNNER = join_pattern_lines(
    r"""(?:npm|pnpm|yarn|bun|deno|node|turbo|nx|go|cargo|swift|xcodebuild|dotnet|(?:\./)?(?:mvn|gradle)w?|make
    |just|task|mise|mix|rake|rails|flutter|dart|zig|bazel|composer|hatch|uv|docker
    |next|vite|astro|ray|cmake)"""
)
_TASK = rf"""{_TASK_RUNNER}(?: (?:[^\s'"]+|'[^']*'|"[^"]*"))*? (?:\w[\w:-]*[:-])?"""
# For each kind of check, the start of a step without `LAUNCHER`, through the word that names the check.
CHECK_COMMANDS = {
    "test": join_pattern_lines(
        rf"""^(?:{_TASK}(?:tests?|nextest|spec|e2e|verify)(?:[:-]\S+)?|pytest|unittest|jest|vitest|mocha|rspec
        |phpunit|ctest|tox|nox|bats|playwright test|cypress)(?: run)?(?: |$)"""
    ),
    "lint": join_pattern_lines(
        rf"""^(?:{_TASK}(?:lint|vet|clippy|check|type-?check)(?:[:-]\S+)?|[\w-]*lint[\w-]*|mypy|pyright
        |(?:ruff|biome) (?:check|lint|ci)|flake8|rubocop|shellcheck|pre-commit
        |(?:gofmt|prettier|black|(?:ruff|cargo) \w+)(?: \S+)*? (?:--check|-[ld]))(?: run)?(?: |$)"""
    ),
    "build": join_pattern_lines(
        rf"""^(?:{_TASK}(?:build|compile|package|assemble)(?:[:-]\S+)?|tsc|(?:make|ninja)(?: -\S+)*$
        |gcc|g\+\+|clang|rustc|javac|swiftc|webpack|xcodebuild)(?: |$)"""
    ),
}
# Its arguments are packages, which may be named like a check, as in `pip install build`.
PACKAGE_INSTALLATION = (
    r"^(?:npm|pnpm|yarn|bun|deno|uv(?: tool| pip)?|cargo|go|composer) (?:install|add|i|get) "
)
# The exit code of such a script may not be that of the step that failed.
HIDES_EXIT_CODE = r"[|;\n]"
COUNTS_OUTPUT = r"\| *(?:wc|grep -c)\b"  # The output is then a number, which shows no failure.
# The last command exits with 1 to report that nothing matched, or that files differ.
ENDS_WITH_PREDICATE = join_pattern_lines(
    rf"""(?:\||&&|;)\s*(?:[eu]?grep|rg|diff|cmp|test|\[|which|pgrep|lsof) {_SIMPLE_TOKEN}*
    (?:\| *(?:head|tail)[^|;&\n]*)?$"""
)


def split_steps(script: str) -> list[str]:
    """Return the commands of `script`, without shell setup, wrappers, pipes and redirections."""
    steps = [match[1] or "" for match in compile_re2(STEP).finditer(script[:MAX_SCRIPT_LENGTH])]
    for pattern, replacement in STEP_REWRITES:
        steps = [re.sub(pattern, replacement, step, flags=re.ASCII).strip() for step in steps]
    return [step for step in steps if not re.match(SHELL_SETUP, step)]


def is_read_only(step: str) -> bool:
    return bool(re.match(READ_ONLY_COMMAND, step))


def classify_check(step: str) -> str | None:
    """Return the key of `CHECK_COMMANDS` that `step` runs, or None if it is not a check."""
    command = re.sub(LAUNCHER, "", step)
    if re.match(PACKAGE_INSTALLATION, command):
        return None
    return next(
        (kind for kind, pattern in CHECK_COMMANDS.items() if compile_re2(pattern).search(command)), None
    )
