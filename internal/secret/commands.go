package secret

import (
	"slices"
	"strings"
)

// passwordOptions are the options that take a password without saying so, by program.
var passwordOptions = map[string][]string{
	"curl":       {"-u", "--user", "-U", "--proxy-user", "-b"},
	"mysql":      {"-p"},
	"mysqladmin": {"-p"},
	"mariadb":    {"-p"},
	"mongo":      {"-p"},
	"mongosh":    {"-p"},
	"redis-cli":  {"-a"},
	"sshpass":    {"-p"},
	"login":      {"-p"},
	"ldapsearch": {"-w"},
}

// findShortOptions finds the passwords in command lines such as "curl -u user:password" and "mysql -ppassword".
func (s *search) findShortOptions() {
	text := s.text
	if !strings.Contains(text, " -") {
		return
	}
	var options []string
	for at := 0; at < len(text); {
		end := span(text, at, isNotSpace)
		word := text[at:end]
		if own, isProgram := passwordOptions[word[spanBack(word, len(word), isURLSafe):]]; isProgram {
			options = own
		}
		if found := slices.IndexFunc(options, func(option string) bool { return isOption(word, option) }); found >= 0 {
			value := s.argumentAt(at + len(options[found]))
			s.add(value.start, value.end)
			end = max(end, value.end)
		}
		at = span(text, end, isSpace)
	}
}

// isOption allows a short option's value to follow without a space.
func isOption(word, option string) bool {
	isShort := len(option) == 2
	if isShort {
		return strings.HasPrefix(word, option)
	}
	return word == option || strings.HasPrefix(word, option+"=")
}

// argumentAt gives an option's value, as a shell would split it.
func (s *search) argumentAt(at int) stretch {
	text := s.text
	if isOneOf(text, at, "=") {
		at++
	}
	at = span(text, at, isBlank)
	if opening, quoted := quoteAt(text, at); quoted {
		return stretch{at + opening.width(), opening.end(text, at+opening.width())}
	}
	if isOneOf(text, at, string(blank)) && s.style == asProse {
		return stretch{}
	}
	return stretch{at, span(text, at, isNotSpace)}
}
