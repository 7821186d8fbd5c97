"""Max lengths of the lists and names that are stored or displayed."""

# Neighbours that are named for each community to which a bridge connects.
MAX_VIA_NEIGHBOURS = 3
# Changes of each kind that are listed for one run and scope. The others are only counted.
MAX_LISTED_CHANGES = 100
# Members, and bridges, in the summary of a topic.
MAX_SUMMARY_MEMBERS = 5
# Links in the summary of a topic.
MAX_TOPIC_LINKS = 8
# Names in a label.
MAX_LABEL_NAMES = 3
# Characters of each name in a label.
MAX_LABEL_NAME_CHARACTERS = 40
# Characters of a name that is copied into a summary or a change.
MAX_STORED_NAME_CHARACTERS = 300
