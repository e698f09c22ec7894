package report

import (
	"math"
	"slices"
	"strings"
	"unicode"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// limits say how much of a value is shown. Whatever they leave out is counted in its place.
type limits struct {
	// wholeList is the longest list that keeps the items which are far from any difference.
	wholeList int
	items     int
	// context is the characters kept on each side of a difference in a text, and chars those of any other stretch.
	context, chars int
}

var (
	tight     = limits{wholeList: 6, items: 16, context: 16, chars: 120}
	roomy     = limits{wholeList: 40, items: 100, context: 200, chars: 600}
	unlimited = limits{wholeList: math.MaxInt, items: math.MaxInt, context: math.MaxInt, chars: math.MaxInt}
)

// shortText is the length up to which a text is taken in at one look, so that nothing inside it needs a mark.
const shortText = 20

// compare lays out two values with their differences marked.
func (lim limits) compare(a, b catalog.Value) (left, right line) { return lim.compareFitted(a, b, nil) }

// compareFitted does not mark the items of two lists that fitted pairs up by their places.
func (lim limits) compareFitted(a, b catalog.Value, fitted map[int]int) (left, right line) {
	switch {
	case a.Kind == catalog.ListValue && b.Kind == catalog.ListValue:
		leftItems, rightItems := lim.compareLists(a.List, b.List, fitted)
		return lim.list(leftItems), lim.list(rightItems)
	case a.Kind == catalog.TextValue && b.Kind == catalog.TextValue:
		if left, right, alike := lim.compareTexts(a.Text, b.Text); alike {
			return left, right
		}
	}
	return lim.value(a), lim.value(b)
}

func (lim limits) value(v catalog.Value) line {
	switch v.Kind {
	case catalog.TextValue:
		return lim.quoted(v.Text, plain)
	case catalog.ScalarValue:
		return lim.clip([]rune(v.Text), plain)
	case catalog.ListValue:
		items := make([]item, len(v.List))
		for i, text := range v.List {
			items[i] = item{lim.quoted(text, plain), true}
		}
		return lim.list(items)
	default:
		return line{{v.String(), faint}}
	}
}

func (lim limits) quoted(text string, s style) line {
	if len(text) <= lim.chars {
		return line{{`"` + escape(text) + `"`, s}}
	}
	return slices.Concat(line{{`"`, s}}, lim.clip([]rune(text), s), line{{`"`, s}})
}

func (lim limits) clip(text []rune, s style) line {
	first, others := head(text, lim.chars)
	l := line{{escape(string(first)), s}}
	if others > 0 {
		l = append(l, span{"…(" + phrase.Number(others) + " more)", faint})
	}
	return l
}

// compareTexts marks the stretch in which two long texts differ, if they have a fair part in common.
func (lim limits) compareTexts(before, after string) (left, right line, alike bool) {
	a, b := []rune(before), []rune(after)
	shorter := min(len(a), len(b))
	if max(len(a), len(b)) <= shortText || slices.Equal(a, b) {
		return nil, nil, false
	}
	start, end := 0, 0
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	if start+end < min(shorter/3+1, shortText) {
		return nil, nil, false
	}
	// A whole word is easier to read than the letters that changed in it.
	const longWord = 12
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for n := 0; n < longWord && start > 0 && inWord(a[start-1]); n++ {
		start--
	}
	for n := 0; n < longWord && end > 0 && inWord(a[len(a)-end]); n++ {
		end--
	}
	near := max(0, start-lim.context)
	for near > 0 && near < start && inWord(a[near-1]) {
		near++
	}
	lead, suffix := escape(string(a[:near])), escape(string(a[len(a)-end:][:min(end, lim.context)]))
	if near/3 > lim.context { // The very start stays, as it names the tag.
		lead = escape(string(a[:2*lim.context])) + "…"
	}
	prefix := line{{`"` + lead, plain}, {"", seam}, {escape(string(a[near:start])), plain}}
	if end > lim.context {
		suffix += "…"
	}
	side := func(text []rune, s style) line {
		return slices.Concat(prefix, lim.clip(text[start:len(text)-end], s), line{{suffix + `"`, plain}})
	}
	return side(a, removed), side(b, added), true
}

// item is one element of a list, laid out.
type item struct {
	text    line
	notable bool
}

func (lim limits) compareLists(a, b []string, fitted map[int]int) (left, right []item) {
	leftMarks, rightMarks := markLists(a, b, fitted)
	layOut := func(texts []string, marks []style) []item {
		items := make([]item, len(texts))
		for i, text := range texts {
			items[i] = item{lim.quoted(text, marks[i]), marks[i] != plain}
		}
		return items
	}
	left, right = layOut(a, leftMarks), layOut(b, rightMarks)

	// A tag such as KEY=VALUE that went, and one with that key that came, are one tag whose value changed.
	key := func(tag string) string { return tag[:strings.IndexByte(tag, '=')+1] }
	gone := map[string][]int{}
	for i, mark := range leftMarks {
		if mark == removed {
			gone[key(a[i])] = append(gone[key(a[i])], i)
		}
	}
	for j, mark := range rightMarks {
		if candidates := gone[key(b[j])]; mark == added && len(candidates) > 0 {
			gone[key(b[j])] = candidates[1:]
			if l, r, alike := lim.compareTexts(a[candidates[0]], b[j]); alike {
				left[candidates[0]].text, right[j].text = l, r
			}
		}
	}
	return left, right
}

// list writes the items in brackets. A long list keeps the notable ones, and the neighbours of a moved one.
func (lim limits) list(items []item) line {
	isMoved := func(i int) bool { return i >= 0 && i < len(items) && items[i].text[0].Style == moved }
	kept := func(i int) bool {
		return i == len(items) || len(items) <= lim.wholeList || items[i].notable || isMoved(i-1) || isMoved(i+1)
	}
	l := line{{"[", plain}}
	for i, shown := 0, 0; i < len(items); shown++ {
		if i > 0 {
			l = append(l, span{",", plain}, space())
		}
		same := 0
		for !kept(i + same) {
			same++
		}
		switch {
		case same > 1:
			l, i = append(l, span{"…" + phrase.Number(same) + " same", faint}), i+same
		case shown >= lim.items:
			l, i = append(l, span{"…" + phrase.Number(len(items)-i) + " more", faint}), len(items)
		default:
			l, i = append(l, items[i].text...), i+1
		}
	}
	return append(l, span{"]", plain})
}
