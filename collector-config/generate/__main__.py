"""Writes the Prometheus rules and Grafana dashboards: python collector-config/generate [DIR]"""

import sys
from pathlib import Path

import dashboards
import rules
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
files = {
    "prometheus/rules.yml": "# Written by collector-config/generate. Change rules.py there.\n"
    + yaml.safe_dump(rules.document(), sort_keys=False, allow_unicode=True, width=100)
}
for page, board in dashboards.documents().items():
    text = JSONEncoder(sort_keys=True, indent=1).encode(board)
    files[f"grafana/dashboards/{page}.json"] = text + "\n"
for name, text in files.items():
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")
