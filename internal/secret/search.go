package secret

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// style tells the two kinds of text apart.
type style int

const (
	// asValue is one tag, meta value or ID.
	asValue style = iota
	// asProse is a message, which may quote values, and in which "token: " is more often English than a key.
	asProse
)

// maxRounds bounds the work on a text in which each mask uncovers the need for another.
const maxRounds = 4

// blank stands for each character of a mask while a text is searched.
const blank = '\x00'

// stretch is a part of a text, in bytes.
type stretch struct{ start, end int }

// search finds the credentials in one text. Each of its passes takes time in proportion to the text's length.
type search struct {
	masker *Masker
	style  style
	// text has its masks blanked, so that nothing is found in them.
	text  string
	found []stretch
}

func (s *search) add(start, end int) {
	if start < end && !isPlaceholder(s.text[start:end]) {
		s.found = append(s.found, stretch{start, end})
	}
}

// mask covers the credentials in a text, until a further search finds none: so masking twice changes nothing.
func (m *Masker) mask(text string, style style) string {
	if text == "" {
		return text
	}
	if m.known.has(text) {
		return m.cover(text)
	}
	for range maxRounds {
		masked := text
		if style == asProse {
			masked = m.maskCitations(text)
		}
		s := search{masker: m, style: style, text: blankMasks(masked)}
		s.found = m.known.find(s.text)
		s.findTokens()
		s.findPasswordsInURLs()
		s.findKeyedValues()
		s.findShortOptions()
		masked = m.coverAll(masked, s.found)
		if masked == text {
			return text
		}
		text = masked
	}
	return m.cover(text)
}

// maskCitations masks what a message has in double quotes as the value that it is.
func (m *Masker) maskCitations(text string) string {
	var out strings.Builder
	done := 0
	for start := indexFrom(text, 0, `"`); start < len(text); {
		end := start + 1
		for end < len(text) && !(quote{mark: '"'}).closesAt(text, end) {
			end++
		}
		end = min(end+1, len(text))
		if value, err := strconv.Unquote(text[start:end]); err == nil {
			if masked := m.mask(value, asValue); masked != value {
				out.WriteString(text[done:start] + strconv.Quote(masked))
				done = end
			}
		}
		start = indexFrom(text, end, `"`)
	}
	if done == 0 {
		return text
	}
	return out.String() + text[done:]
}

// coverAll gives one mask to stretches that overlap.
func (m *Masker) coverAll(text string, found []stretch) string {
	if len(found) == 0 {
		return text
	}
	slices.SortFunc(found, func(a, b stretch) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for at := 0; at < len(found); {
		joined := found[at]
		for ; at < len(found) && found[at].start < joined.end; at++ {
			joined.end = max(joined.end, found[at].end)
		}
		out.WriteString(text[done:joined.start])
		out.WriteString(m.cover(text[joined.start:joined.end]))
		done = joined.end
	}
	out.WriteString(text[done:])
	return out.String()
}

func blankMasks(text string) string {
	at := indexFrom(text, 0, maskPrefix)
	if at == len(text) {
		return text
	}
	blanked := []byte(text)
	for ; at+maskLength <= len(text); at = indexFrom(text, at+1, maskPrefix) {
		if IsMask(text[at : at+maskLength]) {
			clear(blanked[at : at+maskLength])
		}
	}
	return string(blanked)
}
