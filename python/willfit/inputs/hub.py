"""Asks the hub without its library's patience, which suits a download of weights: minutes of retries."""

from collections.abc import Callable
from typing import TypeVar

TIMEOUT_SECONDS = 10
# By the code or the message in the hub's headers.
REASONS: dict[str | None, str] = {
    "GatedRepo": "It is gated: accept its terms on the hub, and set HF_TOKEN.",
    "RepoNotFound": "The hub has no such model, or it is private and needs HF_TOKEN.",
    "EntryNotFound": "Its repository has no such file.",
    "EgressLimitReached": "The hub's limit on downloads has been reached. Try again later.",
    "Access to this resource is disabled.": "The hub has disabled its repository.",
}

Answer = TypeVar("Answer")


def in_time(ask: Callable[[], Answer]) -> Answer:
    """A socket's own timeout starts again with each byte and each retry."""
    import threading
    from concurrent.futures import Future

    outcome: Future[Answer] = Future()

    def work() -> None:
        try:
            outcome.set_result(ask())
        except Exception as error:
            outcome.set_exception(error)

    asker = threading.Thread(target=work, daemon=True)  # an executor's thread would hold up the program's end
    asker.start()
    asker.join(TIMEOUT_SECONDS)
    if not outcome.done():
        raise TimeoutError
    return outcome.result()


def download(repository: str, name: str) -> str:
    """The file's path in the hub's cache."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, utils

    def ask() -> str:
        get_hf_file_metadata(hf_hub_url(repository, name), timeout=None)  # fails at once, where a download retries
        return hf_hub_download(repository, name)

    utils.disable_progress_bars()  # type: ignore[attr-defined]
    return in_time(ask)


def describe_failure(error: Exception) -> str:
    """The HTTP library, and so its errors, differs between releases of huggingface_hub. Large files go by urllib."""
    from http import HTTPStatus

    from huggingface_hub import constants, errors

    hub = f"The hub at {constants.ENDPOINT}"
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    headers = getattr(response, "headers", {})
    if isinstance(error, TimeoutError):
        return f"{hub} did not answer within {TIMEOUT_SECONDS} seconds."
    if isinstance(error, errors.HFValidationError):
        return "That is neither a folder nor a valid hub id."
    if isinstance(error, errors.LocalEntryNotFoundError):
        return f"{hub} could not be reached, or refused."
    if reason := REASONS.get(headers.get("X-Error-Code")) or REASONS.get(headers.get("X-Error-Message")):
        return reason
    if isinstance(error, errors.RepositoryNotFoundError):  # which it also makes of a bare 401
        return REASONS["RepoNotFound"]
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return (
            f"{hub} limits the rate of requests (429). Try again in a few minutes, or set HF_TOKEN for a higher limit."
        )
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{hub} refused ({status}). Check HF_TOKEN and its permissions."
    if status:
        return f"{hub} answered with error {status}. Try again later."
    cause = str(error).partition("\n")[0][:120].rstrip(".")
    return f"{hub} could not be reached: {cause}."
