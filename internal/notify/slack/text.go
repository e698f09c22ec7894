package slack

import (
	"html"
	"strconv"
	"strings"
	"unicode"

	"github.com/slack-go/slack"
)

// escape makes untrusted text one line that Slack shows as it is, in at most limit bytes.
func escape(s string, limit int) string {
	const ellipsis = "…"
	var out strings.Builder
	for _, r := range s {
		shown := string(r)
		switch {
		case r == '&':
			shown = "&amp;"
		case r == '<':
			shown = "&lt;"
		case r == '>':
			shown = "&gt;"
		case !strconv.IsPrint(r):
			shown = strings.Trim(strconv.QuoteRune(r), "'")
		}
		if out.Len()+len(shown) > limit-len(ellipsis) {
			return out.String() + ellipsis
		}
		out.WriteString(shown)
	}
	return out.String()
}

// code shows untrusted text inside mrkdwn, where nothing can escape a backtick.
func code(s string, limit int) string {
	return "`" + escape(strings.ReplaceAll(s, "`", "'"), limit) + "`"
}

// inert is for a message's text, which Slack searches for links and mentions, and which cannot be verbatim.
// A dot becomes one that looks the same and makes no host name, and any other sign that may mean something becomes "?".
func inert(s string, limit int) string {
	return escape(strings.Map(func(r rune) rune {
		switch {
		case r == '.':
			return '\u2024'
		case unicode.IsLetter(r), unicode.IsDigit(r), strings.ContainsRune("-_/[] ", r):
			return r
		}
		return '?'
	}, s), limit)
}

// command shows a shell command whole. It gives "" for one that is too long, or that Slack would alter.
func command(s string) string {
	escaped := escape(s, maxCommand)
	if s == "" || strings.Contains(s, "`") || html.UnescapeString(escaped) != s {
		return ""
	}
	return "```" + escaped + "```"
}

// markup is verbatim, or Slack would turn a bare @here or host name into a mention or a link.
func markup(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.MarkdownType, text, false, true)
}

func plain(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text, false, false)
}

func section(text *slack.TextBlockObject) slack.Block { return slack.NewSectionBlock(text, nil, nil) }
