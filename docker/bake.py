"""Downloads models, each given as NAME or NAME@REVISION, while the image is built."""

import sys

from everlearn.models.hub import fetch

for model in sys.argv[1:]:
    name, _, revision = model.partition("@")
    snapshot = fetch(name, revision or None)
    # The cache's layout is REPOSITORY/snapshots/COMMIT. This makes the commit the default one.
    latest = snapshot.folder.parents[1] / "refs" / "main"
    latest.parent.mkdir(exist_ok=True)
    latest.write_text(snapshot.revision)
    print(f"Baked in {name} at {snapshot.revision}.")
