"""The README's example runs as written."""

import re
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_readmes_process_gives_the_result_that_the_readme_shows(deploy, tmp_path):
    (tmp_path / "orders.py").write_text(re.search(r"```python\n(.*?)```", README, re.S)[1])
    site = deploy(
        "reception", "processor", "contingency", env={"RETOMA_APP": "orders", "PYTHONPATH": tmp_path}
    )
    body = re.search(r"-d '(.*)'", README)[1]
    process = site.http.post("/v1/submit/order", content=body, headers={"Prefer": "wait=50"}).json()
    assert f'`"result": "{process["result"]}"`' in README
