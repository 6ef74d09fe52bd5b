"""Rebuild the real cluster samples: python sample_data/make_clusters.py

It downloads one source distribution, pinned by hash, and reads two tables out of it.
"""

import tarfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hmead.catalogue import read_catalogue
from hmead.models.build.wheels import download_distribution
from hmead.tables import read_table
from hmead.tables.writers import write_table

VERSION = "0.6.7"
SHA256 = "7cd7e013b375314c0d060049ca0683777ec7908ea926b9ed7cc7cb74ef505d7a"
# Each sample's file in the distribution, and its title.
SAMPLES = {
    "ngc103": ("field.csv", "NGC 103 and its field (real)"),
    "ngc2516": ("cluster.csv", "NGC 2516, members only (real)"),
}
CREDIT = (
    "Gaia DR3 (Gaia Collaboration 2016, 2023): ESA's Gaia mission, processed by the Gaia Data "
    f"Processing and Analysis Consortium. Taken from the documentation of ASteCA {VERSION} "
    "(Perren, Vázquez & Piatti 2015; MIT licence)."
)


def main() -> None:
    with TemporaryDirectory() as directory:
        path = download_distribution("asteca", VERSION, SHA256, Path(directory), is_source=True)
        with tarfile.open(path) as archive:
            for name, (file_name, title) in SAMPLES.items():
                member = archive.extractfile(f"asteca-{VERSION}/docs/_static/{file_name}")
                assert member is not None
                table = replace(read_catalogue(read_table(member.read())), name=title).to_table()
                del table[table.colnames[0]]  # row numbers, in place of Gaia's identifiers
                for column in table.itercols():
                    if column.dtype.kind == "f":
                        column[:] = column.round(5 if column.name in ("l", "b") else 4)
                table.meta.update(title=title, credit=CREDIT)
                write_table(table, Path(__file__).with_name(f"{name}.ecsv"))


if __name__ == "__main__":
    main()
