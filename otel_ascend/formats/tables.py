"""CSV files, as Ascend's tools write them and as spreadsheets save them again."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from otel_ascend.errors import UserError
from otel_ascend.formats import times
from otel_ascend.formats.base import HEAD_BYTES, File
from otel_ascend.records import ABSENT, Floats, Ints

_BLOCK_BYTES = 4 << 20
_PARSED_BYTES = 1 << 18  # What fits the CPU's cache is parsed twice as fast.
_TITLE_LINES = 30
UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NULLS = ["", "N/A", "n/a", "NA", "#N/A", "NULL", "null", "None", "nan", "NaN", "-"]
_TOTALS = pa.array(
    [word.encode(code) for word in ("Total", "TOTAL", "合计", "总计") for code in ("utf-8", "gbk")]
)
NO_ID = 0xFFFFFFFF


def key_of(title: str) -> str:
    """`Start Time(us)` becomes `starttimeus`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", title).lower())


def decode(text: bytes) -> str:
    """Chinese editions of Excel and WPS save as GBK."""
    try:
        return text.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return text.decode("gb18030", "replace")


def texts(combination: bytes) -> list[str]:
    return [cell.strip(' \t"\0') for cell in decode(combination).split("\x1f")]


class Header(NamedTuple):
    keys: list[str]
    delimiter: str
    end: int  # where the rows begin


def find_header(head: bytes, wanted: Callable[[Collection[str]], object]) -> Header | None:
    """The first line whose keys are `wanted`, below any title."""
    if head.startswith(UTF16):
        head = head.decode("utf-16", "ignore").encode()
    end = 0
    for line in head.splitlines(keepends=True)[:_TITLE_LINES]:
        end += len(line)
        if len(line) > 8192 or b"\0" in line:
            return None
        text = decode(line)
        delimiter = max(",;\t|", key=text.count)
        keys = [key_of(title) for title in text.split(delimiter)]
        if wanted(keys):
            return Header(keys, delimiter, end)
    return None


class Rows:
    """A block of a table. Cells stay bytes until they are asked for."""

    def __init__(self, cells: pa.RecordBatch, decimal_marks: str) -> None:
        self.cells, self._marks = cells, decimal_marks

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, key: str) -> bool:
        return key in self.cells.schema.names

    def where(self, chosen: Any) -> "Rows":
        return Rows(self.cells.filter(chosen), self._marks)

    def having(self, key: str) -> "Rows":
        return self.where(pc.is_valid(self.cells[key])) if self.cells[key].null_count else self

    def numbered(self, keys: Sequence[str], number_of: Callable[[bytes], int]) -> Ints:
        """Calls `number_of` once for each distinct combination of these cells; see `texts`."""
        parts = [self.cells[key] if key in self else b"" for key in keys]
        joined = pc.binary_join_element_wise(*parts, b"\x1f", null_handling="replace")
        encoded = joined.dictionary_encode()
        numbers = np.array(list(map(number_of, encoded.dictionary.to_pylist())), np.int64)
        return np.asarray(numbers[encoded.indices.to_numpy()])

    def numbers(self, key: str) -> Floats:
        def parse(cells: pa.Array) -> Any:
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)

        if key not in self:
            return np.full(len(self), np.nan)
        if self.cells[key].type == pa.float64():
            return np.asarray(self.cells[key].to_numpy(zero_copy_only=False))
        return np.asarray(self._parse(key, parse, plain="," not in self._marks))

    def ids(self, key: str) -> Ints:
        values = self.numbers(key)
        return np.where((values >= 0) & (values < NO_ID), values, ABSENT).astype(np.int64)

    def instants(self, key: str) -> Ints:
        found: Ints = self._parse(key, lambda cells: times.instants(pc.ascii_rtrim(cells, "\t")))
        # A spreadsheet keeps 15 digits of a number, so a time since the epoch ends in 0 µs.
        # The profiler's trailing tab makes the cell text, which is safe.
        coarse = 10_000 if len(found) >= 4 else 10**9
        if (even := (found > times.YEAR_2000_NS) & (found % coarse == 0)).any():
            suspects = self.cells[key].filter(even)
            rounded = rb"[^\t]$" if even.all() else rb"[eE]"
            if examples := suspects.filter(pc.match_substring_regex(suspects, rounded)):
                raise UserError(
                    f"a spreadsheet rounded its timestamps (to {decode(examples[0].as_py())}), and"
                    " the lost digits cannot be restored: import the profiler's own file"
                )
        return found

    def _parse(self, key: str, parse: Callable[[pa.Array], Any], plain: bool = True) -> Any:
        cells = self.cells[key].view(pa.string())
        if plain:
            try:
                return parse(cells)
            except pa.ArrowInvalid:
                pass
        try:
            return parse(self._normalised(cells))
        except pa.ArrowInvalid as error:
            cell = re.search("'.*'", str(error))
            cause = f", not {cell[0]}" if cell else f": {error}"
            title = re.sub("us$", "", key)
            raise UserError(f"its {title} column must hold numbers{cause}") from None

    def _normalised(self, cells: pa.Array) -> pa.Array:
        """Numbers with a decimal point and no padding, thousands separators or text marker."""
        cells = pc.replace_substring_regex(cells, "[\\s'\"=\u00a0\u202f\u2019]", "")
        has_commas = pc.match_substring(cells, ",").true_count
        if has_commas and not self._marks:
            raise pa.ArrowInvalid("its commas could mark decimals or thousands")
        # A column that the spreadsheet took for text keeps its decimal points.
        thousands = "." if self._marks == "," or (has_commas and "," in self._marks) else ","
        pattern = rf"^-?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([.,]\d+)?$"
        grouped = pc.match_substring_regex(cells, pattern)
        cells = pc.if_else(grouped, pc.replace_substring(cells, thousands, ""), cells)
        cells = pc.replace_substring(cells, ",", ".")
        return pc.if_else(pc.is_in(cells, pa.array(_NULLS)), None, cells)


class Table:
    """Streams a table's rows. Afterwards, `cut` says whether its last one was incomplete."""

    def __init__(self, file: File, wanted: Callable[[Collection[str]], object]) -> None:
        self.file, self.cut = file, False
        with self._open() as stream:
            head = stream.read(HEAD_BYTES)
        header = find_header(head, wanted)
        if header is None:
            raise UserError("it has no header line")
        self.keys, self._delimiter, self._start = header
        lines = io.StringIO(head[header.end :].decode("latin-1"), newline=None)
        reader = csv.reader(lines, delimiter=header.delimiter)
        self._sample = [row for row in reader if any(cell.strip() for cell in row)]

    def _open(self) -> Any:
        with self.file.path.open("rb") as stream:
            wide = stream.read(2) in UTF16
        if wide:
            return pa.transcoding_input_stream(pa.OSFile(str(self.file.path)), "utf-16", "utf-8")
        return self.file.path.open("rb")

    def _decimal_marks(self) -> str:
        """Judged by measurements. Timestamps that end in a tab stay text in any locale."""
        measured = [place for place, key in enumerate(self.keys) if "shape" not in key]
        cells = [
            row[place]
            for row in self._sample[:-1] or self._sample
            for place in measured
            if place < len(row)
        ]
        text = "\n".join(cell.strip() for cell in cells if re.fullmatch(r" *[\d.,]+ *", cell))
        marks = ""
        for mark, other in (",.", ".,"):
            only_decimal = rf"(^0|\d{{4}}|[{other}]\d{{3}})[{mark}]\d+$|[{mark}](\d\d?|\d{{4,}})$"
            if re.search(only_decimal, text, re.MULTILINE):
                marks += mark
        return marks or "," * ("," in text and self._delimiter == ";")

    def _blocks(self) -> Iterator[memoryview]:
        """Whole lines. Each block overwrites the one before."""
        buffer, kept = bytearray(min(_BLOCK_BYTES, 2 * self.file.size)), 0
        view = memoryview(buffer)
        with self._open() as stream:
            stream.read(self._start)
            while count := stream.readinto(view[kept:]):
                self.file.bytes_read += count
                filled = kept + count
                end = (buffer.rfind(b"\n", 0, filled) + 1) or (buffer.rfind(b"\r", 0, filled) + 1)
                if not end and filled == len(buffer):
                    raise UserError("it has a line of several megabytes")
                if end:
                    yield view[:end]
                kept = filled - end
                buffer[:kept] = buffer[end:filled]
        if kept:
            yield view[:kept]

    def _width(self) -> int:
        """A separator may trail on the header, on the rows, or on both."""
        titled = max(place for place, key in enumerate(self.keys) if key) + 1
        return max(titled, len(self._sample[0])) if len(self._sample) > 1 else len(self.keys)

    def _cells(self, block: memoryview, types: Mapping[str, Any], names: list[str]) -> pa.Table:
        misfits: list[str] = []

        def set_aside(row: Any) -> str:
            if row.text.strip(self._delimiter + ' \t"\0\x1a'):
                misfits.append(row.text)
            return "skip"

        cells = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_PARSED_BYTES, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_NULLS,
                strings_can_be_null=True,
            ),
        )
        if misfits and block[-1] not in b"\r\n":
            self.cut = True
        elif misfits:
            raise UserError(f"a row does not have {len(names)} cells: {misfits[0][:80]}")
        return cells.combine_chunks()

    def _rows(self, keys: Collection[str], numbers: Collection[str]) -> Iterator[Rows]:
        places = {0: "0"} | {self.keys.index(k): k for k in (*keys, *numbers) if k in self.keys}
        names = [places.get(place, str(place)) for place in range(self._width())]
        as_bytes = dict.fromkeys(places.values(), pa.binary())
        marks = self._decimal_marks()
        plain = {} if "," in marks else dict.fromkeys({*names[1:]} & {*numbers}, pa.float64())
        for block in self._blocks():
            try:
                table = self._cells(block, as_bytes | plain, names)
            except pa.ArrowInvalid:  # numbers that need cleaning first
                table = self._cells(block, as_bytes, names)
            for cells in table.to_batches():
                rows, total = Rows(cells, marks), pc.is_in(cells[0], _TOTALS)
                yield rows.where(pc.invert(total)) if total.true_count else rows

    def rows(self, keys: Collection[str], numbers: Collection[str] = ()) -> Iterator[Rows]:
        """Columns named as `numbers` parse faster. A second core reads one block ahead."""
        blocks = self._rows(keys, numbers)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, blocks, None)
            while (rows := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                yield rows
