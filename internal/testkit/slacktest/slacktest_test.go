package slacktest

import (
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	text := func(n int) *Text { return &Text{Type: "plain_text", Text: strings.Repeat("é", n)} }
	for name, sized := range map[string]struct {
		limit int
		build func(n int) Message
	}{
		"text":    {4000, func(n int) Message { return Message{Text: text(n).Text} }},
		"blocks":  {50, func(n int) Message { return Message{Blocks: slices.Repeat([]Block{{Type: "divider"}}, n)} }},
		"header":  {150, func(n int) Message { return Message{Blocks: []Block{{Type: "header", Text: text(n)}}} }},
		"section": {3000, func(n int) Message { return Message{Blocks: []Block{{Type: "section", Text: text(n)}}} }},
		"field":   {2000, func(n int) Message { return Message{Blocks: []Block{{Type: "section", Fields: []Text{*text(n)}}}} }},
		"total": {maxTotal, func(n int) Message {
			// The message's own text is empty, and a line break comes before each block's.
			blocks := slices.Repeat([]Block{{Type: "section", Text: text(2999)}}, n/3000)
			return Message{Blocks: append(blocks, Block{Type: "section", Text: text(max(n%3000-1, 0))})}
		}},
		"fields": {10, func(n int) Message {
			return Message{Blocks: []Block{{Type: "section", Fields: slices.Repeat([]Text{*text(1)}, n)}}}
		}},
	} {
		if sized.build(sized.limit).Validate() != nil || sized.build(sized.limit+1).Validate() == nil || sized.build(0).Validate() == nil {
			t.Errorf("%s: the limit is not 1 to %d", name, sized.limit)
		}
	}
}

func TestLive(t *testing.T) {
	m := Message{Text: "@here a.example", Blocks: []Block{{Text: &Text{Type: "mrkdwn", Text: "@channel <!channel> &lt;b&gt;", Verbatim: true}}}}
	if got, want := m.Live(), []string{"@here", "a.example", "<!channel>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestABurstIsThrottled(t *testing.T) {
	s := New(t)
	for range 100 {
		response, err := http.Post(s.WebhookURL(), "application/json", strings.NewReader(`{"text":"hello"}`))
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") == "1" && s.Throttled() == 1 {
			return
		}
	}
	t.Error("100 messages were taken at once")
}
