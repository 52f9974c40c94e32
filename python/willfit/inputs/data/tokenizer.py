"""Counts tokens with a model's own tokenizer.json and chat template."""

from pathlib import Path
from typing import Any

from willfit.errors import BadInputError
from willfit.inputs import hub, models
from willfit.inputs.documents import exists, parse_json, read_text
from willfit.inputs.large_files import snapshots

Sample = tuple[str | list[dict[str, Any]], dict[str, Any] | None]

INSTALL = "pip install 'willfit[data]'"


class NoTokenizerError(Exception):
    """A sentence that says why, and what to do."""


def locate(model: str, name: str) -> Path | str:
    """Beside the model's config on disk, in the hub's cache, or on the hub. Else what the hub said, if it was asked."""
    places = models.places_of(model)
    folders = [place.parent if exists(place) and not place.is_dir() else place for place in places]
    is_local = exists(places[-1])
    if found := next(filter(exists, (each / name for each in folders + ([] if is_local else snapshots(model)))), None):
        return found
    from huggingface_hub import constants

    if is_local or constants.HF_HUB_OFFLINE:
        return ""
    try:
        return Path(hub.download(model, name))
    except Exception as error:
        return hub.describe_failure(error)


def find_file(model: str, name: str) -> Path | None:
    return found if isinstance(found := locate(model, name), Path) else None


def settings_in(model: str, name: str) -> dict[str, Any]:
    path = find_file(model, name)
    content = parse_json(read_text(str(path)), str(path), with_lines=False) if path else {}
    return content if isinstance(content, dict) else {}


def template_of(model: str) -> str | None:
    if path := find_file(model, "chat_template.jinja"):
        return read_text(str(path))
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = settings_in(model, name).get("chat_template")
        if isinstance(found, list):
            found = {each.get("name"): each.get("template") for each in found if isinstance(each, dict)}.get("default")
        if isinstance(found, str):
            return found
    return None


def given_template(written: str) -> str:
    if "{%" in written or "{{" in written:
        return written
    found = read_text(written) if exists(Path(written)) and Path(written).is_file() else template_of(written)
    if found is None:
        raise BadInputError("the job's chat template is neither a file nor a model that has one", written)
    return found


def special_tokens(model: str) -> dict[str, str]:
    settings = settings_in(model, "special_tokens_map.json") | settings_in(model, "tokenizer_config.json")
    tokens = {key: token.get("content") if isinstance(token, dict) else token for key, token in settings.items()}
    return {key: token for key, token in tokens.items() if key.endswith("_token") and isinstance(token, str)}


class Encoder:
    """tokenizers before and from 1.0, with neither padding nor truncation."""

    def __init__(self, path: Path) -> None:
        from tokenizers import Tokenizer

        try:
            tokenizer: Any = Tokenizer.from_file(str(path))
            if hasattr(tokenizer, "compile"):
                tokenizer.padding = tokenizer.truncation = None
                self.encode = tokenizer.compile().encode_batch
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
                self.encode = tokenizer.encode_batch_fast
        except Exception as error:  # before 1.0 it raises nothing more particular
            raise BadInputError(f"tokenizers cannot load it: {error}", str(path)) from None

    def lengths(self, texts: list[str], add_special_tokens: bool) -> list[int]:
        return list(map(len, self.encode(texts, add_special_tokens=add_special_tokens)))


class TokenCounter:
    def __init__(self, model: str, chat_template: str) -> None:
        try:
            import tokenizers  # noqa: F401

            from willfit.inputs.data.templates import ChatTemplate
        except ImportError:
            raise NoTokenizerError(f"For the model's own count: {INSTALL}") from None
        path = locate(model, "tokenizer.json")
        if isinstance(path, str):
            raise NoTokenizerError(f"No tokenizer.json of {model} was found: name one with --tokenizer. {path}".strip())
        self.encoder = Encoder(path)
        tokens = special_tokens(model)
        self.end_of_text = tokens.get("eos_token", "")
        source = given_template(chat_template) if chat_template else template_of(model)
        self.template: ChatTemplate | None = ChatTemplate(source, tokens) if source else None

    def count(self, samples: list[Sample]) -> list[int | str]:
        """For each, its tokens or the template's objection. A template writes the special tokens itself."""
        texts: list[str] = []
        chats: list[str] = []
        outcomes: list[list[str] | str] = []
        for body, extras in samples:
            if isinstance(body, str):
                texts.append(body)
                outcomes.append(texts)
            elif self.template:
                try:
                    chats.append(self.template.render(body, extras))
                    outcomes.append(chats)
                except self.template.Objection as objection:
                    outcomes.append(str(objection))
        of_texts, of_chats = iter(self.encoder.lengths(texts, True)), iter(self.encoder.lengths(chats, False))
        return [each if isinstance(each, str) else next(of_texts if each is texts else of_chats) for each in outcomes]
