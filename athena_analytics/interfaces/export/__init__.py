"""Export of the stored result to table files and to GraphML."""
