package slack

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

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

// isWord reports whether a name is safe in a notification's text, which Slack searches for links and mentions.
func isWord(s string) bool {
	return len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool {
		return r >= utf8.RuneSelf || r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
}

// markup is verbatim, or Slack would turn a bare @here or host name into a mention or a link.
func markup(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.MarkdownType, text, false, true)
}

func plain(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text, false, false)
}

func section(text *slack.TextBlockObject) slack.Block { return slack.NewSectionBlock(text, nil, nil) }
