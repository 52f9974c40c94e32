"""What a report says of the data that `--data` named."""

from typing import Any

Answer = dict[str, Any]

NAMED_ROWS = 5


def counted(count: int, total: int) -> str:
    share = f"{count / total:.1%}" if count / total >= 0.001 else "under 0.1%"
    return f"{count:,} {'row' if count == 1 else 'rows'} ({share})"


def too_long(answer: Answer) -> list[str]:
    data = answer["data"]
    found = data["too_long"]
    if not found or not found["count"]:
        return []
    named = [f"{row['place']} ({row['tokens']:,})" for row in found["rows"][:NAMED_ROWS]]
    rest = " and more, which --json lists" if len(found["rows"]) > NAMED_ROWS else ""
    lines = [
        f"Over the {answer['fits_up_to_tokens']:,} tokens that fit: {counted(found['count'], data['rows'])}"
        + (f", at {', '.join(named)}{rest}." if named else ".")
    ]
    if (found["expected_step"] or 0) > 1:
        lines.append(f"In a shuffled epoch, expect the first of them around step {found['expected_step']:,}.")
    return lines


def sentences(answer: Answer) -> list[str]:
    data = answer["data"]
    about = "about " if data["estimated"] else ""
    lines = [
        f"The longest row has {about}{data['longest']['tokens']:,} tokens ({data['longest']['place']}), and the median "
        f"{data['median_tokens']:,}. A cap of {data['cap_for_99_percent']:,} keeps 99% of the rows whole."
    ]
    if (images := data["images"]) and images["largest_size"]:
        lines.append(
            "The largest image is {}x{}, or {:,} tokens.".format(*images["largest_size"], images["largest_tokens"])
        )
    if over := data["over_cap"]:
        verb = "drops" if over["dropped"] else "cuts"
        lines.append(f"The job's cap of {over['cap']:,} {verb} {counted(over['count'], data['rows'])}.")
    return lines + too_long(answer)


def title(data: Answer) -> str:
    rows = "row" if data["rows"] == 1 else "rows"
    return f"Data: {data['rows']:,} {rows} of {data['file']}, by {', '.join(data['columns'])}"
