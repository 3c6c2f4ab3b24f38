"""Takes the commands out of a page, so that a test runs what a reader would."""

import re
import textwrap

from harness import ROOT


class Guide:
    def __init__(self, name):
        self._text = (ROOT / "docs" / name).read_text()

    def section(self, heading):
        section = self._text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        assert section, f"the page has no heading {heading}"
        return section

    def script(self, heading):
        """The one shell block under a heading."""
        [block] = re.findall(r"```sh\n(.*?) *```", self.section(heading), re.DOTALL)
        return textwrap.dedent(block)

    def commands(self, heading):
        """What follows `elbow` in that block."""
        return re.findall(r"^elbow ([^#\n]+?) *(?:#.*)?$", self.script(heading), re.MULTILINE)

    def quotes(self, heading, text):
        """`text`, which the section must show as code."""
        assert f"`{text}`" in self.section(heading), f"{heading} does not mention {text}"
        return text
