"""MkDocs hooks that bring pages from outside docs/ into the site.

Links are written as relative paths in the repository, so that they work there. The site has the
same layout without the folder docs/, and its home page is the README.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = ["README.md", "CHANGELOG.md", "benchmarks/*/README.md", "avoid_ext/example/LICENSE"]
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")


def on_files(files, config):
    for path in sorted(path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    in_repository = Path(page.file.abs_src_path).relative_to(ROOT).parent.as_posix()
    in_site = posixpath.dirname(page.file.src_uri) or "."

    def moved(link):
        target = posixpath.normpath(posixpath.join(in_repository, link[0]))
        return posixpath.relpath(target.removeprefix("docs/"), in_site)

    return LINK.sub(moved, markdown)
