"""The distinct keys of a stream of pairs."""

import pyarrow as pa

from mapfold.kernels.hash_table import CodeArray, KeyDictionary, find_first_rows
from mapfold.records.columns import concat_columns
from mapfold.records.key_encoding import encode_keys, is_identity_encoding
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.chunked_column import create_chunked_column


class KeyTable:
    """Assigns dense codes to keys, which are checked against `types`, and keeps the first occurrence of each."""

    def __init__(self, types: KeyTypes) -> None:
        self._types = types
        self._dictionary = KeyDictionary()
        # The original keys in order of code. The list is empty while all keys are strings equal to their encoding.
        self._key_columns: list[pa.Array] = []
        self._key_column_bytes = 0

    def __len__(self) -> int:
        return len(self._dictionary)

    def predict_peak_bytes(self, new_key_count: int) -> int:
        """Return the peak size of the table, including any resize, for inserting `new_key_count` more keys."""
        growth_bytes = self._dictionary.predict_growth_bytes(new_key_count)
        return self._dictionary.size_bytes + self._key_column_bytes + growth_bytes

    def encode(self, keys: pa.Array) -> CodeArray:
        """Return the code of each of `keys`. Raise `RowError` for an invalid key."""
        first_code = len(self)
        encoded_keys = encode_keys(keys, self._types)
        codes = self._dictionary.encode(encoded_keys)
        if len(self) > first_code and (self._key_columns or not is_identity_encoding(keys, encoded_keys)):
            if first_code and not self._key_columns:
                self._append_keys(self.get_keys()[:first_code])
            first_rows = find_first_rows(codes, first_code, len(self))
            self._append_keys(create_chunked_column([keys]).gather_rows(first_rows))
        return codes

    def get_keys(self) -> pa.Array:
        """Return the keys in order of code."""
        if not self._key_columns:
            return self._dictionary.get_keys().view(pa.string())
        self._key_columns = [concat_columns(self._key_columns)]
        return self._key_columns[0]

    def _append_keys(self, keys: pa.Array) -> None:
        self._key_columns.append(keys)
        self._key_column_bytes += keys.nbytes
