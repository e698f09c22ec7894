package secret

import (
	"strings"

	"consul-auditor/internal/ascii"
)

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
func isSpace(c byte) bool { return isBlank(c) || c == '\n' || c == '\r' }
func isQuote(c byte) bool { return c == '"' || c == '\'' || c == '`' }

func isNotSpace(c byte) bool  { return !isSpace(c) }
func isBackslash(c byte) bool { return c == '\\' }
func isURLSafe(c byte) bool   { return ascii.IsAlphanumeric(c) || c == '-' || c == '_' }
func isKeyChar(c byte) bool   { return isURLSafe(c) || c == '.' }
func isBase64(c byte) bool    { return isKeyChar(c) || c == '+' || c == '/' || c == '=' }

// span gives the end of the run of such characters that starts at from.
func span(s string, from int, in func(byte) bool) int {
	for from < len(s) && in(s[from]) {
		from++
	}
	return from
}

// spanBack gives the start of the run of such characters that ends at to.
func spanBack(s string, to int, in func(byte) bool) int {
	for to > 0 && in(s[to-1]) {
		to--
	}
	return to
}

// isOneOf reports whether the text has one of the characters at that place, which may lie outside it.
func isOneOf(s string, at int, chars string) bool {
	return at >= 0 && at < len(s) && strings.IndexByte(chars, s[at]) >= 0
}

// indexFrom gives the next place of a part, or the end of the text.
func indexFrom(s string, from int, part string) int {
	if at := strings.Index(s[from:], part); at >= 0 {
		return from + at
	}
	return len(s)
}

// quote is a quotation mark, with the backslashes that it gained by being quoted in turn.
type quote struct {
	mark        byte
	backslashes int
}

// quoteAt reads the quotation mark at that place, if there is one.
func quoteAt(s string, at int) (quote, bool) {
	end := span(s, at, isBackslash)
	if end == len(s) || !isQuote(s[end]) {
		return quote{}, false
	}
	return quote{s[end], end - at}, true
}

// quoteBefore reads the quotation mark that ends just before that place.
func quoteBefore(s string, at int) quote {
	return quote{s[at-1], at - 1 - spanBack(s, at-1, isBackslash)}
}

func (q quote) width() int { return q.backslashes + 1 }

// closesAt reports whether the character at that place is the mark, and not an escaped one inside the quotation.
func (q quote) closesAt(s string, at int) bool {
	if s[at] != q.mark {
		return false
	}
	backslashes := at - spanBack(s, at, isBackslash)
	return q.mark == '`' || backslashes%(2*q.width()) == q.backslashes
}

// end gives where the quotation that starts at from ends, or the end of the text. A mark in mid-word ends nothing.
func (q quote) end(s string, from int) int {
	for at := from + q.backslashes; at < len(s); at++ {
		if !q.closesAt(s, at) {
			continue
		}
		endsWord := at+1 == len(s) || isOneOf(s, at+1, " \t\r\n,;:)]}&\\\"")
		if endsWord && !isJoined(s, at+1) {
			return at - q.backslashes
		}
	}
	return len(s)
}

// isJoined reports Lua's .. operator, which makes a longer text of two.
func isJoined(s string, at int) bool { return strings.HasPrefix(s[span(s, at, isBlank):], "..") }
