"""Reading of directories that arangoexport or arangodump wrote."""
