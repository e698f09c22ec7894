package secret

import (
	"regexp"
	"strings"
)

const credentialWords = `(?:pass(?:words?|wd|phrase)|pwd|secret|secret[-_.]?(?:id|key[-_.]?base)|token|credentials?|authorization|` +
	`(?:api|access|secret|private|encryption|signing|license)[-_.]?key|(?:basic|http|proxy)[-_.]?auth|auth[-_.]?users|[-_.]pass)`

// qualifier may follow a credential's name, and says which one it is or how it is written.
const qualifier = `(?:[-_.]?(?:hash|value|b64|base64|old|new|prod|production|staging|dev|\d+))?`

var credentialKey = regexp.MustCompile(`(?i)(?:^pass|^meta\.auth|[-_.]tokens|` + credentialWords + `)` + qualifier + `(?:\[\d+\])?$`)

// In each pattern, the first group that took part is the credential.
var patterns = []*regexp.Regexp{
	regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))`),
	regexp.MustCompile(`://(?:<masked:\w+>|[^/\s:@<])*:([^/\s]+)@`),
	// A password with a slash, which unlike a port is not all digits; and a token in place of the user.
	regexp.MustCompile(`://(?:<masked:\w+>|[^/\s:@<\[])*:(\d*[^\d/\s$@][^\s@]*)@|https?://([\w.~%+=-]{20,})@`),
	regexp.MustCompile(`(?:^|[=\s"])[\w.-]+:([^/\s]+)@(?:tcp|unix)\(`),
	regexp.MustCompile(`https://hooks\.slack\.com/([\w/-]+)`),
	regexp.MustCompile(`(\$+(?:apr1|2[abxy]?|[156]|argon2id?)\$[\w$./=+-]{8,}|\{SHA\}[\w+/=]{20,})`),
	regexp.MustCompile(`\b(xox[abeprs]-[\w-]{8,}|hv[sb]\.[\w-]{20,}|gh[pousr]_\w{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`),
	regexp.MustCompile(`(?i)(?:\bpass|` + credentialWords + `)` + qualifier + `\\?["']?` +
		`(?:\s*[=:]\s*(?:\\"(.*?)\\"|"((?:[^"\\]|\\.)*)"|'([^']*)')|(?:=|:\s*|\s+=\s+)((?:(?:bearer|basic) )?[^\s"'&;\[{\\][^\s"&;]*))`),
}

// hints lets most text skip the patterns: none can match without one of these.
var hints = []string{
	"pass", "pwd", "secret", "token", "credential", "auth", "key", "@", "$", "{sha}", "hooks.slack", "xox", "hvs.", "hvb.", "eyj", "ghp_", "gho_", "ghu_", "ghs_", "ghr_",
}

func mayHoldCredential(s string) bool {
	lower := strings.ToLower(s)
	for _, hint := range hints {
		if strings.Contains(lower, hint) {
			return true
		}
	}
	return false
}

// IsCredentialKey reports whether a meta key, variable name or path is one that credentials are kept under.
func IsCredentialKey(key string) bool {
	return mayHoldCredential(key) && credentialKey.MatchString(key)
}

func isSwitch(s string) bool { return s == "true" || s == "false" }

func maskPatterns(s string, cover func(string) string) string {
	if !mayHoldCredential(s) {
		return s
	}
	for _, pattern := range patterns {
		var out strings.Builder
		done := 0
		for _, match := range pattern.FindAllStringSubmatchIndex(s, -1) {
			start, end := firstGroup(match)
			if found := s[start:end]; !isSwitch(found) && !isPlaceholder(found) {
				out.WriteString(s[done:start])
				out.WriteString(cover(found))
				done = end
			}
		}
		s = out.String() + s[done:]
	}
	return s
}

// isPlaceholder spares ${NAME}, which stands for a credential and is none.
func isPlaceholder(s string) bool {
	return strings.HasPrefix(s, "${") && strings.IndexByte(s, '}') == len(s)-1
}

func firstGroup(match []int) (start, end int) {
	for i := 2; i < len(match); i += 2 {
		if match[i] >= 0 {
			return match[i], match[i+1]
		}
	}
	return match[0], match[1]
}
