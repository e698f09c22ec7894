package secret

import (
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
)

// maxNameDistance is how far a header's value may lie from its name in {"name": "Cookie", "value": "..."}.
const maxNameDistance = 80

// assignment is a key and the start of its value, in any of the notations that tags, snippets and command lines use.
type assignment struct {
	key string
	// start is that of the key, and value that of the value or its opening quotation mark.
	start, value int
	// operator is "=", ":", "," between two arguments, or " " after an option.
	operator string
	// quotedKey is as in JSON, and spaced says that a blank follows the operator.
	quotedKey, spaced bool
}

// findKeyedValues finds the values of keys that name a credential.
func (s *search) findKeyedValues() {
	text := s.text
	namedUntil := -1
	for at := 0; at < len(text); {
		if !isKeyChar(text[at]) {
			at++
			continue
		}
		start := at
		at = span(text, at, isKeyChar)
		a, ok := readAssignment(text, start, at)
		if !ok {
			continue
		}
		sure := s.judge(a)
		if a.start < namedUntil && isValueKey(a.key) {
			sure = certain
		}
		if sure == harmless {
			if s.namesHeader(a) {
				namedUntil = a.value + maxNameDistance
			}
			continue
		}
		if s.isOtherSyntax(a, sure) {
			continue
		}
		value := s.valueOf(a)
		if !isSetting(a.key, text[value.start:value.end]) {
			s.add(value.start, value.end)
		}
		at = max(at, value.end)
	}
}

func readAssignment(text string, start, end int) (assignment, bool) {
	if end == len(text) {
		return assignment{}, false
	}
	a := assignment{key: text[start:end], start: start}
	at := end
	if closing, ok := quoteAt(text, at); ok && start > 0 && text[start-1] == closing.mark {
		a.quotedKey = true
		at += closing.width()
	}
	// As in headers["Cookie"] = and get("Cookie") ==.
	endsCall := a.quotedKey && isOneOf(text, at, ")")
	if isOneOf(text, at, "]") || endsCall {
		at++
	}
	operator := span(text, at, isBlank)
	isOption := a.key[0] == '-' && len(a.key) > 2
	rest := operator + 1
	switch {
	case operator > at && isOneOf(text, operator, "=~!:") && isOneOf(text, operator+1, "=>"), strings.HasPrefix(text[operator:], "=> "):
		a.operator = "="
		rest++
	case isOneOf(text, operator, "=:"):
		a.operator = text[operator:rest]
	case a.quotedKey && isOneOf(text, operator, ",") && (isOption || isFirstArgument(text, start-1)):
		a.operator = ","
	case isOption && operator > at && !strings.HasPrefix(text[operator:], "--"):
		a.operator = " "
		rest = operator
	default:
		return a, false
	}
	a.value = span(text, rest, isBlank)
	a.spaced = a.value > rest
	return a, a.value < len(text)
}

// isFirstArgument reports whether the quotation mark follows Header( or the like. Host( takes names alone.
func isFirstArgument(text string, mark int) bool {
	open := spanBack(text, mark, func(c byte) bool { return isBlank(c) || isBackslash(c) }) - 1
	if !isOneOf(text, open, "(") {
		return false
	}
	function := text[spanBack(text, open, ascii.IsLetter):open]
	return function != "" && !strings.HasPrefix(function, "Host")
}

func (s *search) judge(a assignment) certainty {
	isQueryParameter := isOneOf(s.text, a.start-1, "?&")
	if isQueryParameter && slices.Contains([]string{"key", "code"}, a.key) {
		return likely
	}
	return s.masker.judge(a.key)
}

// namesHeader reports name: "Authorization", after which a key such as "value" holds the credential.
func (s *search) namesHeader(a assignment) bool {
	if !strings.EqualFold(a.key, "name") && !strings.EqualFold(a.key, "key") {
		return false
	}
	start := span(s.text, a.value, func(c byte) bool { return isQuote(c) || isBackslash(c) })
	return s.masker.judge(s.text[start:span(s.text, start, isKeyChar)]) == certain
}

// isOtherSyntax reports what only looks like an assignment: a host and its port, a path, an image or a sentence.
func (s *search) isOtherSyntax(a assignment, sure certainty) bool {
	text := s.text
	_, quotedValue := quoteAt(text, a.value)
	isInPath := isOneOf(text, a.start-1, "/@")
	isScheme := !a.spaced && strings.HasPrefix(text[a.value:], "//")
	switch {
	case a.operator == "=", a.operator == ",", quotedValue && a.quotedKey:
		return false
	case a.quotedKey:
		// A message cites a name in this way: service "token": it has no instance.
		return s.style == asProse && a.spaced && !isOneOf(text, a.value, "[{")
	case a.operator == ":" && isInPath, a.operator == ":" && isScheme:
		return true
	case a.operator == ":" && !a.spaced:
		digits := span(text, a.value, ascii.IsDigit)
		endsThere := digits == len(text) || isOneOf(text, digits, "/,: \")")
		mayBeHost := a.start > 0 || s.style == asProse
		isPort := a.value < digits && digits-a.value <= 5 && endsThere && mayBeHost
		return sure != certain || isPort
	}
	if s.style != asProse {
		return false
	}
	isSentence := !quotedValue && s.continuesSentence(a)
	return sure != certain || isSentence
}

// continuesSentence reports "read the token: permission denied". A header's or a password's value may be any word.
func (s *search) continuesSentence(a assignment) bool {
	words := wordsOf(a.key)
	if len(words) > 0 && slices.Contains([]string{"authorization", "cookie", "password"}, words[len(words)-1]) {
		return false
	}
	word := strings.TrimRight(s.text[a.value:span(s.text, a.value, isNotSpace)], ".,:;")
	isWord := span(word, min(1, len(word)), ascii.IsLower) == len(word) && len(word) < 16
	return isWord || word == "ACL" || word == "HTTP" || strings.HasPrefix(word, "/")
}

// valueOf gives the value without its quotation marks. Where its end is in doubt, it takes the later one.
func (s *search) valueOf(a assignment) stretch {
	text := s.text
	// A tag such as KEY=VALUE has no syntax of its own: all of the rest is the value.
	isWhole := s.style == asValue && a.start == 0 && a.key[0] != '-'
	if opening, quoted := quoteAt(text, a.value); quoted && !s.closesCitation(a, opening) {
		inner := stretch{a.value + opening.width(), opening.end(text, a.value+opening.width())}
		after := min(inner.end+opening.width(), len(text))
		// Outside a program's source, the marks may be part of the credential.
		end := after
		if isWhole {
			end = len(text)
		} else if s.style == asValue && a.operator == "=" && !a.spaced && !a.quotedKey {
			end = s.bareValueEnd(a, after)
		}
		if end == after && inner.end < len(text) {
			return inner
		}
		return stretch{a.value, end}
	}
	masked := span(text, a.value, func(c byte) bool { return c == blank })
	switch {
	case isWhole:
		return stretch{a.value, len(text)}
	case s.style == asProse && masked > a.value && span(text, masked, ascii.IsAlphanumeric) == masked:
		// What a message has masked already is followed by its own words.
		return stretch{a.value, masked}
	case a.quotedKey && isOneOf(text, a.value, "[{"):
		return stretch{a.value, closingBracket(text, a.value)}
	case a.quotedKey:
		return stretch{a.value, span(text, a.value, func(c byte) bool { return !strings.ContainsRune(",)}\n", rune(c)) })}
	case isOneOf(text, a.start-1, "\"'`"):
		// The whole assignment is quoted: -H 'Cookie: a=b'.
		return stretch{a.value, quoteBefore(text, a.start).end(text, a.value)}
	}
	return stretch{a.value, s.bareValueEnd(a, a.value)}
}

// closesCitation reports the last mark in "token=", which opens no value.
func (s *search) closesCitation(a assignment, mark quote) bool {
	return s.style == asProse && !a.quotedKey && a.start > 0 && s.text[a.start-1] == mark.mark && quoteBefore(s.text, a.start) == mark
}

// bareValueEnd finds the next assignment of the same list: after & in a query, ; in a connection string or a space in a command.
func (s *search) bareValueEnd(a assignment, from int) int {
	text := s.text
	var separator byte
	switch before := spanBack(text, a.start, isBlank) - 1; {
	case a.operator == ":":
	case isOneOf(text, before, "?&"):
		separator = '&'
	case isOneOf(text, before, ";,"):
		separator = text[before]
	case before < a.start-1 || a.key[0] == '-':
		separator = ' '
	}
	// In YAML, these start a value that goes on in the lines below.
	isBlock := isOneOf(text, a.value, "|>[{\n")
	for at := from; at < len(text); at++ {
		endsLine := text[at] == '\n' && !isBlock
		startsNext := separator != 0 && text[at] == separator && startsAssignment(text, at+1)
		if endsLine || startsNext {
			return at
		}
	}
	return len(text)
}

// startsAssignment reports name= or --name at that place.
func startsAssignment(text string, at int) bool {
	end := span(text, at, isKeyChar)
	isOption := end-at > 2 && strings.HasPrefix(text[at:], "--")
	isAssignment := end > at && ascii.IsLetter(text[at]) && isOneOf(text, end, "=")
	return isOption || isAssignment
}

// closingBracket gives the end of the JSON list or object that starts at from, or the end of the text.
func closingBracket(text string, from int) int {
	depth := 0
	for at := from; at < len(text); at++ {
		switch text[at] {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case '"':
			opening := quoteBefore(text, at+1)
			at = opening.end(text, at+1) + opening.backslashes
		}
		if depth == 0 {
			return at + 1
		}
	}
	return len(text)
}
