"""A data set as the core asks for it. core/data/row_source.h states each method's contract."""

from willfit.errors import BadInputError
from willfit.inputs.data import images, rows, tokenizer
from willfit.inputs.large_files import expanded
from willfit.progress import progress_bar


def rows_of(path: str) -> rows.Batches:
    try:
        with progress_bar("Reading the data") as progress:
            yield from rows.read(expanded(path), path, progress)
    except FileNotFoundError:
        raise BadInputError("there is no such file", path) from None
    except (OSError, EOFError, UnicodeError) as error:
        raise BadInputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", path) from None


class DataFile:
    def __init__(self, path: str, model: str, chat_template: str) -> None:
        self.path = path
        self.model = model
        self.chat_template = chat_template
        self.batches = rows_of(path)

    def next_rows(self) -> list[rows.Row]:
        return next(self.batches, [])

    def tokenizer_facts(self) -> tuple[str, bool, str]:
        try:
            self.counter = tokenizer.TokenCounter(self.model, self.chat_template)
        except tokenizer.NoTokenizerError as absence:
            return str(absence), False, ""
        return "", self.counter.template is not None, self.counter.end_of_text

    def count(self, samples: list[tokenizer.Sample]) -> list[int | str]:
        return self.counter.count(samples)

    def image_size(self, reference: str) -> tuple[int, int]:
        return images.size_at(reference, expanded(self.path).parent)
