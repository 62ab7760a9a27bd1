"""The command's arguments, and its report."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from .._config.call_config import CallConfig
from .._http.endpoint import API_KEY_VARIABLE
from .._version import VERSION
from ..catalog import DEFAULT_MODEL
from ..chat_models import ChatDeepSeekMessages
from ..errors import DeepSeekError
from ..spend import Spend, track_spend
from .survey import PROBES, Finding, suggest_arguments, survey

_MAX_TOKENS = 100


def main(argv: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        model = _model(options)
        config = CallConfig(model)
    except (DeepSeekError, ValueError) as error:
        parser.error(str(error))
    with track_spend() as spend:
        findings = list(survey(model, _announce))
    arguments = suggest_arguments(model, findings)
    if options.json:
        print(json.dumps(_shareable(findings, arguments, spend, config), indent=2))
    else:
        url = {} if config.is_official else {"base_url": config.root.removesuffix("/v1")}
        _print_report(findings, url | arguments, spend, bearer=options.bearer)
    return 1 if findings[-1].is_fatal else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m langchain_deepseek_messages")
    summary = "find out what an endpoint supports, with the key in DEEPSEEK_API_KEY"
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument("--base-url", help="default: DEEPSEEK_MESSAGES_BASE_URL, or else DeepSeek")
    check.add_argument("--model", default=DEFAULT_MODEL, help="default: %(default)s")
    check.add_argument("--bearer", action="store_true", help="send the key as a Bearer token")
    check.add_argument("--timeout", type=float, default=60, help="seconds; default: %(default)s")
    check.add_argument("--json", action="store_true", help="print a report that is safe to share")
    return parser


def _model(options: argparse.Namespace) -> ChatDeepSeekMessages:
    return ChatDeepSeekMessages(
        model=options.model,
        base_url=options.base_url,
        auth_token=os.environ.get(API_KEY_VARIABLE) if options.bearer else None,
        timeout=options.timeout,
        max_retries=1,
        max_tokens=_MAX_TOKENS,
        temperature=0,
        thinking=False,
    )


def _announce(probe: str) -> None:
    print(f"[{list(PROBES).index(probe) + 1}/{len(PROBES)}] {probe}", file=sys.stderr, flush=True)


def _print_report(
    findings: list[Finding], arguments: dict[str, Any], spend: Spend, *, bearer: bool
) -> None:
    print()
    for finding in findings:
        surprise = "  [differs from what this package assumes]" if finding.is_surprise else ""
        problem = " ".join((finding.detail or finding.problem).split())
        shown = "".join(filter(str.isprintable, problem[: None if finding.is_fatal else 120]))
        print(f"{finding.probe:<28}{'yes' if finding.works else 'no':<5}{shown}{surprise}".rstrip())
    if findings[-1].is_fatal:
        print("\nThe other probes were not run.")
    else:
        listed = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
        listed += f"    auth_token=os.environ[{API_KEY_VARIABLE!r}],\n" if bearer else ""
        print(f"\nFor this endpoint, use:\n\nChatDeepSeekMessages(\n{listed})")
    used = _usage(spend)
    cost = "at unknown prices" if used["cost"] is None else f"about {used['cost']:.4f} USD"
    print(f"\n{used['requests']} requests, {used['tokens']:,} tokens, {cost}.")


def _usage(spend: Spend) -> dict[str, Any]:
    models = spend.by_model.values()
    return {
        "requests": sum(used.requests for used in models),
        "tokens": sum(used.input_tokens + used.output_tokens for used in models),
        "cost": spend.total if any(used.cost is not None for used in models) else None,
    }


def _shareable(
    findings: list[Finding], arguments: dict[str, Any], spend: Spend, config: CallConfig
) -> dict[str, Any]:
    """Leave out the URL and all that the server wrote, which can name hosts and accounts."""
    return {
        "versions": {
            "langchain-deepseek-messages": VERSION,
            "langchain-core": version("langchain-core"),
            "python": platform.python_version(),
        },
        "endpoint": "deepseek" if config.is_official else "other",
        "probes": {
            each.probe: {"works": each.works, "problem": each.problem, "differs": each.is_surprise}
            for each in findings
        },
        "arguments": arguments,
        "usage": _usage(spend),
    }
