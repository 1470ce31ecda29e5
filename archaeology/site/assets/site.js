// Every page works without this.
"use strict";

// Highlight the query's words in the cited message of a transcript.
const words = new URLSearchParams(location.search).get("q")?.match(/[\p{L}\p{N}]{4,}/gu);
const transcript = document.querySelector(".transcript");
if (words && transcript && window.Highlight) {
  const pattern = new RegExp(words.slice(0, 30).join("|"), "giu");
  const highlight = new Highlight();
  for (const message of transcript.querySelectorAll(".cited")) {
    const walker = document.createTreeWalker(message, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      for (const match of walker.currentNode.data.matchAll(pattern)) {
        const range = new Range();
        range.setStart(walker.currentNode, match.index);
        range.setEnd(walker.currentNode, match.index + match[0].length);
        highlight.add(range);
      }
    }
  }
  CSS.highlights.set("query", highlight);
}
