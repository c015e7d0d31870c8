"""The columns of a user's table, found by role and checked cell by cell."""

import string
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hipjax._utils.paths import PathLike
from hipjax.data.images import Spacings
from hipjax.data.tables import check_column_names, format_cell, normalise_key, normalise_text, read_table

Roles = Mapping[str, Sequence[str]]  # each role's accepted headers, in order of preference

COMMON_ROLES: Roles = {
    "path": ("path", "file", "filename"),
    "label": ("label", "class"),
    "patient": ("patient", "patient_id", "patient id", "patientid"),
    "spacing": ("spacing",),
    "row_spacing": ("row_spacing",),
    "col_spacing": ("col_spacing",),
}
_MAX_LISTED_FILES = 200
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!")


def resolve_roles(roles: Roles, columns: Mapping[str, str] | None) -> Roles:
    """`roles`, with the headers that a user's `columns=` names."""
    for role in (columns or {}).keys() - roles.keys():
        raise ValueError(f"columns= has the key {role!r}; the roles are {', '.join(roles)}")
    return {**roles, **{role: (header,) for role, header in (columns or {}).items()}}


def set_columns(table: pd.DataFrame, values_by_role: Mapping[str, ArrayLike | None]) -> pd.DataFrame:
    """`table` with a column for each role that has values, in place of any spelling of that header."""
    values_by_role = {role: values for role, values in values_by_role.items() if values is not None}
    renamed = table.rename(columns=lambda name: key if (key := normalise_text(name)) in values_by_role else name)
    return renamed.reset_index(drop=True).assign(**values_by_role)


class RoleTable:
    """A CSV file or a DataFrame whose columns are accessed by role. Errors name the file, line and column.

    Args:
        source: The table.
        roles: The accepted headers of each role.
        columns: The user's headers, by role. Each must exist.
        path_template: Builds paths from other columns, such as "{film}_{view}.png", in place of a path column.
        origin: The name of a DataFrame in error messages.
    """

    def __init__(
        self,
        source: PathLike | pd.DataFrame,
        roles: Roles,
        columns: Mapping[str, str] | None = None,
        path_template: str | None = None,
        origin: str = "the table",
    ) -> None:
        self.roles, self._path_template = resolve_roles(roles, columns), path_template
        template_parts = string.Formatter().parse(path_template or "")
        self._template_fields = {field: spec or "" for _, field, spec, _ in template_parts if field}
        if isinstance(source, pd.DataFrame):
            check_column_names(source, origin)
            self.table, self.origin, self._row_word = source.reset_index(drop=True), origin, "row"
        else:
            headers = [*(self._template_fields or self.roles["path"]), *self.roles.get("label", ())]
            self.table, self.origin, self._row_word = read_table(source, headers), str(source), "line"
        self._headers = {normalise_text(name): name for name in self.table.columns}
        for role in [*(self._template_fields or ["path"] * (path_template is None)), *(columns or ())]:
            self._find_header(role, required=True)
        if self.table.empty:
            raise ValueError(f"{self.origin} lists no images")

    def _find_header(self, role: str, required: bool = False) -> str | None:
        accepted = self.roles.get(role, (role,))
        header = next((self._headers[key] for key in map(normalise_text, accepted) if key in self._headers), None)
        if header is None and required:
            raise ValueError(
                f"{self.origin} has no column {accepted[0]!r}, only {list(self.table.columns)}; "
                "name another header with columns= (--column)"
            )
        return header

    def has_role(self, role: str) -> bool:
        return self._find_header(role) is not None

    def reject_rows(self, is_invalid: ArrayLike, role: str, reason: str) -> None:
        """Raise a `ValueError` about the `role` cell of the first row where `is_invalid` is true."""
        for line in self.table.index[np.asarray(is_invalid, bool)][:1]:
            cell = format_cell(self.table.at[line, self._find_header(role)])
            subject = f"{role} is {cell!r};" if cell.strip() else f"the {role} is empty;"
            raise ValueError(f"{self.origin}, {self._row_word} {line}: {subject} {reason}")

    def get_text(self, role: str, allow_empty: bool = False) -> pd.Series:
        """A column's cells as text. An absent column is an error, or with `allow_empty` is all empty."""
        header = self._find_header(role, required=not allow_empty)
        if header is None:
            return pd.Series("", self.table.index, object)
        cells = pd.Series(map(format_cell, self.table[header]), self.table.index, object)
        if self._row_word == "row":  # `read_table` trims a file's cells, except those that are escaped
            cells = cells.str.strip()
        self.reject_rows(cells.isin(_SPREADSHEET_ERRORS), role, "that is a spreadsheet's error, not a value")
        if not allow_empty:
            self.reject_rows(cells == "", role, "every row needs one")
        return cells

    def get_numbers(self, role: str, allow_empty: bool = False) -> np.ndarray:
        """A column of finite numbers, with a decimal point or comma; NaN for an empty cell."""
        cells = self.get_text(role, allow_empty)
        decimal = cells.str.replace(",", ".")
        is_number = np.isfinite(pd.to_numeric(decimal, errors="coerce"))
        # "1,234" may have a thousands separator. So may "1.234" where commas are decimal, as with semicolons.
        has_decimal_commas = self.table.attrs.get("delimiter") == ";" or cells.str.contains(",").any()
        is_ambiguous = cells.str.fullmatch(rf"[1-9]\d{{0,2}}[,{'.' * int(has_decimal_commas)}]\d{{3}}")
        self.reject_rows(is_ambiguous, role, "that is ambiguous: drop a thousands separator, or append 0 to decimals")
        self.reject_rows(~is_number & (cells != ""), role, "write a plain number such as 12.5")
        return decimal.where(is_number).to_numpy(float)

    def get_labels(self, renames: Mapping[object, object] | None = None, allow_empty: bool = False) -> np.ndarray:
        """The label column with one spelling per label, mapped through a user's `labels=`."""
        cells = self.get_text("label", allow_empty)
        labels = _unify_spellings(cells, cells.map(normalise_key))
        new_labels = {normalise_key(old): new for old, new in (renames or {}).items()}
        return np.array([new_labels.get(normalise_key(label), label) for label in labels])

    def get_patients(self) -> np.ndarray | None:
        """The patient column as text, with one spelling per identifier, or None if there is no such column."""
        if not self.has_role("patient"):
            return None
        cells = self.get_text("patient")
        return _unify_spellings(cells, cells.map(normalise_text))

    def get_spacings(self) -> Spacings:
        """`row_spacing` and `col_spacing` where given, else `spacing`, else NaN."""
        values = {role: self.get_numbers(role, allow_empty=True) for role in ("spacing", "row_spacing", "col_spacing")}
        for role, numbers in values.items():
            self.reject_rows(numbers <= 0, role, "it must be a positive number of millimetres")
        pairs = np.stack([values["row_spacing"], values["col_spacing"]], axis=1)
        for role, is_given in zip(("row_spacing", "col_spacing"), np.isfinite(pairs.T), strict=True):
            self.reject_rows(is_given & np.isnan(pairs).any(axis=1), role, "give both row_spacing and col_spacing")
        return np.where(np.isnan(pairs), values["spacing"][:, None], pairs)

    def get_relative_paths(self) -> list[str]:
        """Each row's path as the table gives it, with forward slashes."""
        if self._path_template is None:
            paths = list(self.get_text("path"))
        else:
            fields = pd.DataFrame(index=self.table.index)
            for field, spec in self._template_fields.items():
                cells = self.get_text(field)
                if spec.endswith("d") or spec.startswith("0"):  # such as {index:04d}
                    cells = cells.map(normalise_key)
                    self.reject_rows(~cells.str.isdecimal(), field, f"path_template formats it as an integer ({spec})")
                    cells = cells.map(int).astype(object)
                fields[field] = cells
            paths = [self._path_template.format_map(row) for _, row in fields.iterrows()]
        return [path.replace("\\", "/") for path in paths]

    def resolve_paths(self, root: PathLike, missing_ok: bool = False) -> list[Path]:
        """Each row's absolute path. Unless `missing_ok`, one `FileNotFoundError` lists all missing files."""
        paths = [_resolve_path(Path(root).absolute(), path) for path in self.get_relative_paths()]
        missing = [] if missing_ok else [str(path) for path in dict.fromkeys(paths) if not path.is_file()]
        if missing:
            lines = [f"{self.origin}: {len(missing)} files are missing", *missing[:_MAX_LISTED_FILES]]
            lines += [f"and {len(missing) - _MAX_LISTED_FILES} more"] * (len(missing) > _MAX_LISTED_FILES)
            raise FileNotFoundError("\n  ".join(lines))
        return paths

    def make_table(self, values_by_role: Mapping[str, ArrayLike | None]) -> pd.DataFrame:
        """Every column, with the parsed values under their roles' names.

        A column that has a role's name but was not chosen for it is kept as `original_<role>`.
        """
        displaced = {
            header: f"original_{role}"
            for role in self.roles
            if (header := self._headers.get(role)) is not None
            and (header != self._find_header(role) or (role == "path" and self._path_template is not None))
        }
        return set_columns(self.table.rename(columns=displaced), values_by_role)


def _resolve_path(root: Path, relative_path: str) -> Path:
    """macOS decomposes accented letters in file names, so a table and a directory may differ in normal form."""
    if relative_path.isascii():
        return root / relative_path
    spellings = [
        relative_path,
        unicodedata.normalize("NFC", relative_path),
        unicodedata.normalize("NFD", relative_path),
    ]
    return root / next((spelling for spelling in spellings if (root / spelling).exists()), relative_path)


def _unify_spellings(cells: pd.Series, keys: pd.Series) -> np.ndarray:
    """Replace cells that share a key with their most frequent spelling; ties prefer short, then lower case."""
    counts = cells.value_counts()
    ranked = sorted(set(zip(keys, cells, strict=True)), key=lambda pair: (counts[pair[1]], -len(pair[1]), pair[1]))
    return np.array(keys.map(dict(ranked)), str)
