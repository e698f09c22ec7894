package configentry

import (
	"fmt"

	"github.com/agext/levenshtein"
)

// maxCompared is how much of a word counts, which bounds the work.
const maxCompared = 100

// Nearest gives the valid name that is most like a word, and reports whether the word is a slip for it.
// A word that is like no valid name may be one that a newer Consul has.
func Nearest(word string, valid []string) (nearest string, isSlip bool) {
	const maxEdits = 2
	word = FoldKey(word[:min(len(word), maxCompared)])
	fewest := 0
	for at, name := range valid {
		if edits := levenshtein.Distance(word, FoldKey(name), nil); at == 0 || edits < fewest {
			nearest, fewest = name, edits
		}
	}
	return nearest, nearest != "" && fewest <= min(maxEdits, len(word)/2)
}

// Suggest gives the end of a message that names the nearest of some names, or "" if none is half like the word.
func Suggest(noun, word string, names []string) string {
	runes := func(text string) []rune { return []rune(text[:min(len(text), maxCompared)]) }
	wanted := runes(word)
	nearest := ""
	fewest := (len(wanted)+1)/2 + 1
	for _, name := range names {
		if name == word || max(len(name)-len(word), len(word)-len(name)) >= fewest {
			continue
		}
		if edits, _, _ := levenshtein.Calculate(wanted, runes(name), 0, 1, 1, 1); edits < fewest {
			nearest = name
			fewest = edits
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; the nearest %s is %q", noun, nearest)
}
