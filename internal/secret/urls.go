package secret

import (
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
)

const (
	// A user's name of this length, in an HTTP URL, is a token.
	minTokenAsUser = 20
	// maxLookBack is how far before its host a password is looked for where no scheme shows its start.
	maxLookBack = 256
)

// findPasswordsInURLs finds what comes before the host in scheme://user:password@host, and in user:password@host:port.
func (s *search) findPasswordsInURLs() {
	text := s.text
	for from := 0; ; {
		sign := indexFrom(text, from, "@")
		if sign == len(text) {
			s.findCutPassword(from)
			return
		}
		lineStart := from + strings.LastIndexByte(text[from:sign], '\n') + 1
		from = s.findPasswordBefore(lineStart, sign) + 1
	}
}

// findPasswordBefore looks between from and an @ sign, and gives the last sign that it has dealt with.
func (s *search) findPasswordBefore(from, sign int) int {
	head := s.text[:sign]
	for schemeEnd := indexFrom(head, from, "://"); schemeEnd < sign; schemeEnd = indexFrom(head, schemeEnd+1, "://") {
		isHTTP := strings.HasSuffix(head[:schemeEnd], "http") || strings.HasSuffix(head[:schemeEnd], "https")
		user := schemeEnd + len("://")
		// The user may be a mail address, so this can pass the sign.
		userEnd := span(s.text, user, func(c byte) bool { return !isSpace(c) && c != ':' && c != '/' && c != '[' })
		if nameEnd := min(userEnd, sign); isHTTP && nameEnd-user >= minTokenAsUser && s.isTokenAsUser(nameEnd, sign) {
			s.add(user, nameEnd)
		}
		if !isOneOf(s.text, userEnd, ":") || s.isPort(userEnd+1, isHTTP) {
			continue
		}
		if last := s.lastSign(max(sign, userEnd)); last > userEnd {
			s.add(userEnd+1, last)
			return last
		}
	}
	s.findPasswordWithoutScheme(sign)
	return sign
}

// findCutPassword is for a message that was cut short in the middle of scheme://user:password@host.
func (s *search) findCutPassword(from int) {
	schemeEnd := strings.LastIndex(s.text[from:], "://")
	if s.style != asProse || schemeEnd < 0 {
		return
	}
	colon := span(s.text, from+schemeEnd+len("://"), isKeyChar)
	startsPassword := isOneOf(s.text, colon, ":") && !isOneOf(s.text, colon+1, "0123456789$")
	if startsPassword && span(s.text, colon, isNotSpace) == len(s.text) {
		s.add(colon+1, len(s.text))
	}
}

// isTokenAsUser reports a name with no password, or with one that only fills the place.
func (s *search) isTokenAsUser(nameEnd, sign int) bool {
	password := s.text[nameEnd:sign]
	return password == "" || password == ":" || password == ":x-oauth-basic"
}

// isPort tells host:8500/a@b from user:password@host.
func (s *search) isPort(start int, isHTTP bool) bool {
	text := s.text
	end := span(text, start, ascii.IsDigit)
	if strings.HasPrefix(text[start:], "${") {
		end = span(text, start+2, isKeyChar) + 1
	} else if end-start < 2 || end-start > 5 {
		return s.style == asProse && isOneOf(text, start, " ")
	}
	end = span(text, end, func(c byte) bool { return isQuote(c) || c == ':' || c == ')' || c == ',' })
	if isOneOf(text, end, " ") {
		return true
	}
	urlGoesOn := isOneOf(text, end, "/?") || strings.HasPrefix(text[min(end, len(text)):], "http")
	return isHTTP && urlGoesOn
}

// lastSign gives the @ before the host, as a password may hold others, or -1. It stops at the next URL.
func (s *search) lastSign(from int) int {
	last := -1
	for at := from; at < len(s.text); at++ {
		switch c := s.text[at]; {
		case c == '@':
			last = at
		case c == '\n', c == ' ' && s.style == asProse && last < 0, c == ':' && strings.HasPrefix(s.text[at:], "://"):
			return last
		}
	}
	return last
}

// findPasswordWithoutScheme takes MySQL's user:password@tcp(host), and user:password@host:port.
func (s *search) findPasswordWithoutScheme(sign int) {
	text := s.text
	hostEnd := span(text, sign+1, isKeyChar)
	host := text[sign+1 : hostEnd]
	isMySQL := slices.Contains([]string{"tcp", "unix"}, host) && isOneOf(text, hostEnd, "(")
	hasPort := host != "sha256" && isOneOf(text, hostEnd, ":") && isOneOf(text, hostEnd+1, "123456789")
	if !isMySQL && !hasPort {
		return
	}
	from := max(0, sign-maxLookBack)
	for colon := indexFrom(text[:sign], from, ":"); colon < sign; colon = indexFrom(text[:sign], colon+1, ":") {
		user := spanBack(text, colon, isKeyChar)
		startsWord := user == 0 || isOneOf(text, user-1, "= \"")
		isScheme := !isMySQL && strings.HasPrefix(text[colon:], "://")
		if user < colon && startsWord && !s.isPort(colon+1, false) && !isScheme {
			s.add(colon+1, sign)
			return
		}
	}
}
