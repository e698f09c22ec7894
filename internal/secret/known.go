package secret

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Shorter known secrets are masked only where they are a whole value, or "1" would vanish from all text.
const minEmbeddedLength = 6

// knownValues are the secrets that specs and settings gave away.
type knownValues struct {
	whole map[string]bool
	// byStart holds each secret, as it is and as messages and URLs write it, under its first minEmbeddedLength bytes.
	byStart map[string][]string
	// firstBytes spares most places in a text the look-up.
	firstBytes *[256]bool
}

func newKnownValues(values []string) knownValues {
	k := knownValues{whole: map[string]bool{}, byStart: map[string][]string{}, firstBytes: new([256]bool)}
	for _, value := range values {
		if k.whole[value] {
			continue
		}
		k.whole[value] = true
		if len(value) < minEmbeddedLength {
			continue
		}
		quoted := strconv.Quote(value)
		for _, form := range slices.Compact([]string{value, quoted[1 : len(quoted)-1], url.QueryEscape(value), url.PathEscape(value)}) {
			start := form[:minEmbeddedLength]
			k.firstBytes[start[0]] = true
			k.byStart[start] = append(k.byStart[start], form)
		}
	}
	return k
}

func (k knownValues) has(text string) bool { return k.whole[text] }

// find gives the stretches of a text that hold a secret, from left to right.
func (k knownValues) find(text string) []stretch {
	if len(k.byStart) == 0 {
		return nil
	}
	var found []stretch
	for at := 0; at+minEmbeddedLength <= len(text); at++ {
		if !k.firstBytes[text[at]] {
			continue
		}
		for _, form := range k.byStart[text[at:at+minEmbeddedLength]] {
			if strings.HasPrefix(text[at:], form) {
				found = append(found, stretch{at, at + len(form)})
			}
		}
	}
	return found
}

// Locator returns a function that reports whether a text holds one of the secrets. Its prefix is the harmless start
// of the text, as in "key=", by which the text is known again when the secret has another value.
func Locator(secrets []string) func(text string) (prefix string, found bool) {
	known := newKnownValues(secrets)
	placeholders := newMasker(Marks{}, nil, func(string) string { return "${secret}" })
	return func(text string) (string, bool) {
		key, value, _ := strings.Cut(text, "=")
		var start int
		switch found := known.find(text); {
		case known.has(text):
		case len(found) > 0:
			start = found[0].start
		case known.has(value):
			start = len(key) + 1
		default:
			return "", false
		}
		// The prefix is stored, so it ends before any other credential too.
		prefix, _, _ := strings.Cut(placeholders.Field("", "", text[:min(start, len(key)+1, len(text))]), "${")
		return prefix, true
	}
}
