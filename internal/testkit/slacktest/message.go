package slacktest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// maxTotal is not documented. Users of chat.postMessage report msg_blocks_too_long from about 11,300 characters.
const maxTotal = 11_000

// Message is a message as Slack took it.
type Message struct {
	Text      string  `json:"text"`
	Blocks    []Block `json:"blocks"`
	Thread    string  `json:"thread_ts"`
	Broadcast bool    `json:"reply_broadcast"`

	// Bot is false for a message that came by a webhook. Channel is where it went, either way.
	Channel   string    `json:"-"`
	Bot       bool      `json:"-"`
	Timestamp string    `json:"-"`
	At        time.Time `json:"-"`
}

// Block is a header, section, context or divider.
type Block struct {
	Type     string `json:"type"`
	Text     *Text  `json:"text"`
	Fields   []Text `json:"fields"`
	Elements []Text `json:"elements"`
}

// Text is a text object.
type Text struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Verbatim bool   `json:"verbatim"`
}

func (m Message) texts() []Text {
	texts := []Text{{Type: "mrkdwn", Text: m.Text}}
	for _, b := range m.Blocks {
		if b.Text != nil {
			texts = append(texts, *b.Text)
		}
		texts = slices.Concat(texts, b.Fields, b.Elements)
	}
	return texts
}

// String gives all of the message's text, as it was sent.
func (m Message) String() string {
	var lines []string
	for _, text := range m.texts() {
		lines = append(lines, text.Text)
	}
	return strings.Join(lines, "\n")
}

// Headline gives the first line of the text.
func (m Message) Headline() string {
	first, _, _ := strings.Cut(m.Text, "\n")
	return first
}

// Live lists what Slack would turn into a mention or a link.
func (m Message) Live() []string {
	explicit := regexp.MustCompile(`<[^<>]*>`)
	guessed := regexp.MustCompile(`<[^<>]*>|[@#]\w+|\w+://\S+|[\w-]+\.[a-zA-Z]{2,}`)
	var live []string
	for _, text := range m.texts() {
		if text.Verbatim || text.Type == "plain_text" {
			live = append(live, explicit.FindAllString(text.Text, -1)...)
		} else {
			live = append(live, guessed.FindAllString(text.Text, -1)...)
		}
	}
	return live
}

// Validate checks the message against Slack's documented limits, and one for its whole size.
func (m Message) Validate() error {
	switch {
	case m.Text == "" && len(m.Blocks) == 0:
		return errors.New("no text")
	case utf8.RuneCountInString(m.Text) > 4000:
		return errors.New("text is over 4,000 characters")
	case len(m.Blocks) > 50:
		return fmt.Errorf("%d blocks are over 50", len(m.Blocks))
	case utf8.RuneCountInString(m.String()) > maxTotal:
		return fmt.Errorf("all its text is over %d characters", maxTotal)
	}
	for at, b := range m.Blocks {
		if err := b.validate(); err != nil {
			return fmt.Errorf("block %d (%s): %w", at, b.Type, err)
		}
	}
	return nil
}

func (b Block) validate() error {
	switch {
	case b.Type == "divider":
		return nil
	case b.Type == "header" && b.Text != nil && b.Text.Type == "plain_text":
		return fit(150, *b.Text)
	case b.Type == "section" && b.Text != nil:
		return errors.Join(fit(3000, *b.Text), fit(2000, b.Fields...))
	case b.Type == "section" && len(b.Fields) > 0:
		return fit(2000, b.Fields...)
	case b.Type == "context" && len(b.Elements) > 0:
		return fit(3000, b.Elements...)
	}
	return errors.New("unknown type, or no text that it can hold")
}

func fit(limit int, texts ...Text) error {
	if len(texts) > 10 {
		return fmt.Errorf("%d parts are over 10", len(texts))
	}
	for _, text := range texts {
		if length := utf8.RuneCountInString(text.Text); length == 0 || length > limit {
			return fmt.Errorf("%d characters are not 1 to %d", length, limit)
		}
		if text.Type != "mrkdwn" && (text.Type != "plain_text" || text.Verbatim) {
			return fmt.Errorf("a text of type %q is not allowed so", text.Type)
		}
	}
	return nil
}
