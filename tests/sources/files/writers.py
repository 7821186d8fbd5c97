"""Writers of ArangoDB exports and dumps in every layout, and of Excel workbooks."""

import gzip
import hashlib
import json
import zipfile
from xml.sax.saxutils import escape

from tests.support.file_loading import to_json_lines

VERTEX_DOCUMENTS = [
    {"_key": "b", "_id": "V/b", "name": "Bé\n", "type": 2300, "data": {"_key": "x"}},
    {"_key": "a", "_id": "V/a"},
]
EDGE_DOCUMENTS = [
    {"_key": "1", "_from": "V/a", "_to": "V/b", "weight": 2.5},
    {"_key": "2", "_from": "V/b", "_to": "V/a", "weight": None},
    {"_key": "3", "_from": "V/b", "_to": "V/gone"},
]


def make_dump_stem(collection):
    """Return the file name stem that arangodump uses for `collection`."""
    return f"{collection}_{hashlib.md5(collection.encode()).hexdigest()}"


def make_structure_file(collection, stem=None):
    """Return the structure file of `collection`, as a mapping from its name to its content."""
    parameters = {"name": collection, "type": 3 if collection == "E" else 2}
    content = json.dumps({"indexes": [], "parameters": parameters}).encode()
    return {f"{stem or make_dump_stem(collection)}.structure.json": content}


def wrap_in_envelopes(documents, marker=2300):
    """Return `documents` as JSON Lines, each in an envelope whose type is `marker`."""
    return to_json_lines({"type": marker, "data": document} for document in documents)


def _make_dump(collection, documents):
    content = gzip.compress(to_json_lines(documents))
    files = {f"{make_dump_stem(collection)}.data.json.gz": content, "ENCRYPTION": b"none"}
    return make_structure_file(collection) | files


def _make_cluster_dump(collection, documents):
    files = {f"{make_dump_stem(collection)}.data.json": to_json_lines(documents)}
    return make_structure_file(collection, stem=collection) | files


def _make_dump_with_envelopes(collection, documents):
    files = {f"{make_dump_stem(collection)}.data.json": wrap_in_envelopes(documents)}
    return make_structure_file(collection) | files


def _make_split_dump(collection, documents):
    stem = make_dump_stem(collection)
    files = {
        f"{stem}.{index}.data.json.gz": gzip.compress(to_json_lines([document]))
        for index, document in enumerate(documents)
    }
    return make_structure_file(collection) | files


def _make_oldest_dump(collection, documents):
    documents_without_id = [
        {key: value for key, value in document.items() if key != "_id"} for document in documents
    ]
    marker = 2301 if collection == "E" else 2300
    content = wrap_in_envelopes(documents_without_id, marker).replace(b"/", rb"\/")
    return make_structure_file(collection, stem=collection) | {f"{collection}.data.json": content}


# Each function maps a collection's name and documents to the names and contents of its files.
EXPORT_LAYOUTS = {
    "lines": lambda name, documents: {f"{name}.jsonl": to_json_lines(documents)},
    "gzipped lines": lambda name, documents: {
        f"{name}.jsonl.gz": gzip.compress(to_json_lines(documents))
    },
    "gzip members": lambda name, documents: {
        f"{name}.jsonl.gz": b"".join(
            gzip.compress(to_json_lines([document])) for document in documents
        )
    },
    "BOM and CRLF": lambda name, documents: {
        f"{name}.jsonl": b"\xef\xbb\xbf" + to_json_lines(documents).replace(b"\n", b"\r\n\r\n")
    },
    "lines in .json": lambda name, documents: {f"{name}.json": to_json_lines(documents).rstrip()},
    "array": lambda name, documents: {f"{name}.json": json.dumps(documents, indent=2).encode()},
    "gzipped array": lambda name, documents: {
        f"{name}.json.gz": gzip.compress(json.dumps(documents).encode())
    },
    "dump": _make_dump,
    "cluster dump": _make_cluster_dump,
    "dump with envelopes": _make_dump_with_envelopes,
    "split dump": _make_split_dump,
    "oldest dump": _make_oldest_dump,
}


def write_files(directory, contents_by_name):
    """Write each entry of `contents_by_name` to `directory`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    for name, content in contents_by_name.items():
        (directory / name).write_bytes(content)
    return directory


def write_collections(directory, layout="lines", vertices=VERTEX_DOCUMENTS, edges=EDGE_DOCUMENTS):
    """Write `vertices` and `edges` as the collections V and E in `layout`. Return `directory`."""
    make_files = EXPORT_LAYOUTS[layout]
    return write_files(directory, make_files("V", vertices) | make_files("E", edges))


def write_workbook(path, **rows_by_sheet):
    """Write a minimal Excel workbook with the sheets `rows_by_sheet`, and return `path`."""
    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link_template = f'<Relationship Id="%s" Type="{namespace}/%s" Target="%s"/>'
    workbook_link = link_template % ("book", "officeDocument", "xl/workbook.xml")
    sheet_links = "".join(
        link_template % (name, "worksheet", f"worksheets/{name}.xml") for name in rows_by_sheet
    )
    sheets = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in rows_by_sheet)
    members = {
        "_rels/.rels": f"<Relationships>{workbook_link}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="{namespace}"><sheets>{sheets}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{sheet_links}</Relationships>",
    }
    for name, rows in rows_by_sheet.items():
        row_elements = "".join(f"<row>{''.join(map(_format_cell, row))}</row>" for row in rows)
        worksheet = f"<worksheet><sheetData>{row_elements}</sheetData></worksheet>"
        members[f"xl/worksheets/{name}.xml"] = worksheet
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def _format_cell(value):
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f"<c><v>{value}</v></c>"
