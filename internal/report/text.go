package report

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"consul-auditor/internal/phrase"
)

// Printable makes untrusted text harmless in a terminal. Control characters (line breaks and tabs too),
// bidi overrides, invisible characters and invalid UTF-8 are written as escapes such as \x1b.
func Printable(s string) string {
	if !strings.ContainsFunc(s, suspect) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if suspect(r) {
			b.WriteString(escape(s[:size]))
		} else {
			b.WriteRune(r)
		}
		s = s[size:]
	}
	return b.String()
}

func suspect(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }

// escape gives the text as it would stand between double quotes.
func escape(s string) string {
	quoted := strconv.Quote(s)
	return quoted[1 : len(quoted)-1]
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// head gives the first items of a list, and the number of the others.
func head[T any](list []T, limit int) (first []T, others int) {
	n := min(len(list), limit)
	return list[:n], len(list) - n
}

// enumerate joins the names that are shown, and counts those that are not.
func enumerate(names []string, others int) string {
	text := strings.Join(names, ", ")
	if others > 0 {
		text += " and " + phrase.Number(others) + " more"
	}
	return text
}

// joinSet joins the parts that are not empty.
func joinSet(separator string, parts ...string) string {
	var set []string
	for _, part := range parts {
		if part != "" {
			set = append(set, part)
		}
	}
	return strings.Join(set, separator)
}
