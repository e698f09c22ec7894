package configentry

import "github.com/agext/levenshtein"

// Nearest gives the valid name that is most like a word, and reports whether the word is a slip for it.
// A word that is like no valid name may be one that a newer Consul has.
func Nearest(word string, valid []string) (nearest string, isSlip bool) {
	const maxEdits, maxLength = 2, 100
	word = FoldKey(word[:min(len(word), maxLength)])
	fewest := 0
	for at, name := range valid {
		if edits := levenshtein.Distance(word, FoldKey(name), nil); at == 0 || edits < fewest {
			nearest, fewest = name, edits
		}
	}
	return nearest, nearest != "" && fewest <= min(maxEdits, len(word)/2)
}
