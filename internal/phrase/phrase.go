// Package phrase words counts, durations and lists of names, in one way for every message.
package phrase

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// shownNames is how many names a list spells out.
const shownNames = 3

// Number groups the digits of a count.
func Number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// Count writes a number with its noun.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "ry"); ok {
		noun = stem + "rie"
	}
	return Number(n) + " " + noun + "s"
}

// Duration writes a duration in its largest unit that still says enough.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d <= 0:
		return "0s"
	case d < time.Second:
		return max(d.Round(10*time.Millisecond), 10*time.Millisecond).String()
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour && d != time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	case d < 2*day:
		return fmt.Sprintf("%.0fh", d.Hours())
	}
	return fmt.Sprintf("%dd", d/day)
}

// Names quotes the first few names, sorted and each once, and counts the rest: `"a", "b", "c" and 2 more`.
func Names(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var quoted []string
	for _, name := range names[:min(len(names), shownNames)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > shownNames {
		quoted = append(quoted, fmt.Sprintf("%d more", len(names)-shownNames))
	}
	last := len(quoted) - 1
	if last < 1 {
		return strings.Join(quoted, "")
	}
	return strings.Join(quoted[:last], ", ") + " and " + quoted[last]
}

// CountAndName counts things and names the first few: "5 services (a, b, c and 2 more)".
func CountAndName(names []string, noun string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	shown := strings.Join(names[:min(len(names), shownNames)], ", ")
	if len(names) > shownNames {
		shown += fmt.Sprintf(" and %d more", len(names)-shownNames)
	}
	return Count(len(names), noun) + " (" + shown + ")"
}
