import csv
import io

import numpy as np

from glmkit.files.records import RecordIndex


def test_index_matches_the_csv_module_across_blocks(monkeypatch):
    monkeypatch.setattr("glmkit.files.records._BLOCK_BYTES", 128)
    rng, cells = np.random.default_rng(0), ["", "", "1.5", "é", "a,b", "two\nlines", 'say "no"']
    rows = [rng.choice(cells, rng.integers(2, 6)).tolist() for _ in range(300)]
    csv.writer(text := io.StringIO()).writerows(rows)
    records = RecordIndex(text.getvalue().encode(), ",", has_quoting=True, skips_spaces=False)
    assert list(map(records.get_cells, range(len(records)))) == rows
    assert records.cell_counts.tolist() == list(map(len, rows))
    assert records.is_filled.tolist() == list(map(any, rows))
    long_records = [index for index, row in enumerate(rows) if any(row[3:])]
    assert records.find_long_records(np.arange(len(rows)), 3).tolist() == long_records
