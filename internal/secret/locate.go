package secret

import "strings"

// Locator returns a function that reports whether a text holds one of the secrets. Its prefix is the harmless start
// of the text, as in "key=", by which the text is known again when the secret has another value.
func Locator(secrets []string) func(text string) (prefix string, found bool) {
	const mark = "\x00"
	m := newMasker(secrets, nil, func(string) string { return mark })
	return func(text string) (string, bool) {
		key, value, _ := strings.Cut(text, "=")
		marked := text
		switch {
		case m.known[text]:
			marked = mark
		case m.embedded != nil:
			marked = m.embedded.Replace(text)
		}
		if marked == text && m.known[value] {
			marked = key + "=" + mark
		}
		prefix, _, found := strings.Cut(marked, mark)
		if len(key) < len(prefix) {
			prefix = key + "="
		}
		prefix, _, _ = strings.Cut(prefix, "${")
		return prefix, found
	}
}
