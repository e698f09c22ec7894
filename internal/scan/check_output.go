package scan

import (
	"bytes"
	"regexp"
	"sync"
)

// maxOutputLine is Consul's own default limit on an output. A line is cut for showing only once it has been masked.
const maxOutputLine = 4096

// httpAnswer matches how an agent starts the output of an HTTP check that was answered: "HTTP GET URL: 503 Service Unavailable Output: ".
var httpAnswer = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^HTTP [A-Z]+ \S+: ([1-5]\d\d) `) })

// knownReasons are what an agent, or Go's network code below it, writes when a check gets no answer.
var knownReasons = []struct{ text, reason string }{
	{"TTL expired", "its TTL expired"},
	{"connection refused", "connection refused"},
	{"connection reset", "connection reset"},
	{"no such host", "no such host"},
	{"no route to host", "no route to host"},
	{"i/o timeout", "a timeout"},
	{"deadline exceeded", "a timeout"},
	{"Client.Timeout", "a timeout"},
	{"Timed out", "a timeout"},
	{"x509: ", "a bad certificate"},
	{"Agent not live or unreachable", "the agent is unreachable"},
}

// reasonIn gives fixed words for what an output says, and never any of its text: that is the application's, and may be private.
func reasonIn(output []byte) string {
	line, _, _ := bytes.Cut(output, []byte("\n"))
	if answer := httpAnswer().FindSubmatch(line); answer != nil {
		return "HTTP " + string(answer[1])
	}
	for _, known := range knownReasons {
		if bytes.Contains(line, []byte(known.text)) {
			return known.reason
		}
	}
	return ""
}

func firstLine(output []byte) string {
	line, _, _ := bytes.Cut(bytes.TrimSpace(output), []byte("\n"))
	return string(bytes.TrimSpace(line[:min(len(line), maxOutputLine)]))
}
