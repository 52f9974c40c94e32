"""`willfit schema`."""

import argparse
import json

SUMMARY = "the JSON Schema of a command's --json"
EXAMPLES = """examples:
  willfit schema check > check.schema.json
  willfit schema error"""
ANSWERS = {
    "check": "Check",
    "plan": "PlanReport",
    "why": "WhyReport",
    "diff": "Comparison",
    "explain": "Explanation",
    "error": "Refusal",
}


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = f"Prints {SUMMARY}."
    parser.epilog = EXAMPLES
    parser.add_argument(
        "answer", choices=list(ANSWERS), help="a command, or error for what exit statuses 2 and 3 print"
    )


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    from willfit import results
    from willfit.json_schema import schema_of

    describe(parser)
    print(json.dumps(schema_of(getattr(results, ANSWERS[parser.parse_args(arguments).answer])), indent=1))
    return 0
