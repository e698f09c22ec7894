package slacktest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"
)

// File is an upload.
type File struct {
	Name, Thread string
	Content      []byte
	length       int
}

type answer struct {
	OK        bool      `json:"ok"`
	Error     string    `json:"error,omitempty"`
	Channel   string    `json:"channel,omitempty"`
	Timestamp string    `json:"ts,omitempty"`
	UploadURL string    `json:"upload_url,omitempty"`
	FileID    string    `json:"file_id,omitempty"`
	Files     []fileRef `json:"files,omitempty"`
}

type fileRef struct {
	ID string `json:"id"`
}

const rateLimited = "ratelimited"

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+webhookPath, s.webhook)
	mux.HandleFunc("POST "+webhookPath+"/{channel}", s.webhook)
	mux.HandleFunc("POST /services/", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusNotFound, "no_service") })
	mux.HandleFunc("POST /upload/{id}", s.takeUpload)
	mux.Handle("POST /api/chat.postMessage", method(s.postMessage))
	mux.Handle("POST /api/files.getUploadURLExternal", method(s.beginUpload))
	mux.Handle("POST /api/files.completeUploadExternal", method(s.completeUpload))
	return mux
}

func reply(w http.ResponseWriter, status int, body string) {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

func throttle(w http.ResponseWriter) {
	refuse(w, Fault{Status: http.StatusTooManyRequests, RetryAfter: time.Second})
}

// method is a call of the Web API, which answers 200 to most failures.
type method func(*http.Request) answer

func (m method) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result := answer{Error: "invalid_auth"}
	if r.Header.Get("Authorization") == "Bearer "+Token || r.PostFormValue("token") == Token {
		result = m(r)
	}
	if result.Error == rateLimited {
		throttle(w)
		return
	}
	result.OK = result.Error == ""
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result)
}

func (s *Server) webhook(w http.ResponseWriter, r *http.Request) {
	m := Message{Channel: s.channelNamed(cmp.Or(r.PathValue("channel"), Channel))}
	if m.Channel == "" {
		reply(w, http.StatusNotFound, "no_service")
		return
	}
	if err := json.NewDecoder(r.Body).Decode(&m); err != nil {
		reply(w, http.StatusBadRequest, "invalid_payload")
		return
	}
	switch reason := s.take(&m); reason {
	case "":
		reply(w, http.StatusOK, "ok")
	case rateLimited:
		throttle(w)
	default:
		reply(w, http.StatusBadRequest, reason)
	}
}

func (s *Server) postMessage(r *http.Request) answer {
	m := Message{Bot: true, Text: r.FormValue("text"), Thread: r.FormValue("thread_ts"), Broadcast: r.FormValue("reply_broadcast") == "true"}
	m.Channel = s.channelNamed(r.FormValue("channel"))
	if m.Channel == "" {
		return answer{Error: "channel_not_found"}
	}
	if blocks := r.FormValue("blocks"); blocks != "" && json.Unmarshal([]byte(blocks), &m.Blocks) != nil {
		return answer{Error: "invalid_blocks_format"}
	}
	if reason := s.take(&m); reason != "" {
		return answer{Error: reason}
	}
	return answer{Channel: s.channels[m.Channel], Timestamp: m.Timestamp}
}

// channelNamed takes a name, with or without its #, or an ID. It gives "" if there is no such channel.
func (s *Server) channelNamed(given string) string {
	for name, id := range s.channels {
		if given == name || "#"+given == name || given == id {
			return name
		}
	}
	return ""
}

// take gives Slack's reason if it refuses the message.
func (s *Server) take(m *Message) string {
	if err := m.Validate(); err != nil {
		s.t.Errorf("Slack would refuse a message: %v", err)
		return "invalid_blocks"
	}
	if !s.hasThread(m.Thread) {
		return "thread_not_found"
	}
	to := destination{m.Channel, m.Bot}
	if s.limits[to] == nil {
		// Slack allows one message a second, and short bursts.
		s.limits[to] = rate.NewLimiter(rate.Every(time.Second), 2)
	}
	if !s.limits[to].Allow() {
		s.throttled++
		return rateLimited
	}
	m.At, m.Timestamp = time.Now(), fmt.Sprintf("1700000000.%06d", len(s.messages)+1)
	s.messages = append(s.messages, *m)
	return ""
}

func (s *Server) hasThread(thread string) bool {
	return thread == "" || slices.ContainsFunc(s.messages, func(m Message) bool { return m.Timestamp == thread })
}

func (s *Server) beginUpload(r *http.Request) answer {
	length, _ := strconv.Atoi(r.FormValue("length"))
	switch {
	case s.noUploads:
		return answer{Error: "file_uploads_disabled"}
	case length <= 0 || r.FormValue("filename") == "":
		return answer{Error: "invalid_arguments"}
	}
	id := fmt.Sprintf("F%08d", len(s.uploads)+1)
	s.uploads[id] = &File{Name: r.FormValue("filename"), length: length}
	return answer{FileID: id, UploadURL: "http://" + s.address + "/upload/" + id}
}

func (s *Server) takeUpload(w http.ResponseWriter, r *http.Request) {
	file := s.uploads[r.PathValue("id")]
	content, _, err := r.FormFile("file")
	if err == nil && file != nil {
		defer content.Close()
		file.Content, err = io.ReadAll(content)
	}
	if err != nil || file == nil || len(file.Content) != file.length {
		reply(w, http.StatusBadRequest, "bad_upload")
		return
	}
	reply(w, http.StatusOK, fmt.Sprintf("OK - %d", file.length))
}

func (s *Server) completeUpload(r *http.Request) answer {
	var refs []fileRef
	if json.Unmarshal([]byte(r.FormValue("files")), &refs) != nil || len(refs) != 1 {
		return answer{Error: "invalid_arguments"}
	}
	file := s.uploads[refs[0].ID]
	switch {
	case file == nil || len(file.Content) != file.length:
		return answer{Error: "file_not_found"}
	case r.FormValue("channel_id") != ChannelID: // A name will not do here.
		return answer{Error: "channel_not_found"}
	case !s.hasThread(r.FormValue("thread_ts")):
		return answer{Error: "thread_not_found"}
	}
	file.Thread = r.FormValue("thread_ts")
	s.files = append(s.files, *file)
	return answer{Files: refs}
}
