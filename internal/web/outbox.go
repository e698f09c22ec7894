package web

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// maxHeldBytes bounds the memory of the answers that clients have yet to read.
	maxHeldBytes = 32 << 20
	// senderBytes is about what an answer takes besides its content: the decompressor and the buffers.
	senderBytes = 100 << 10
)

// packed is a whole answer. It is held compressed, as a report shrinks to a small part of its size.
type packed struct {
	compressed []byte
	length     int
	// tag is its ETag, and cost the time that it took to make.
	tag  string
	cost time.Duration
}

type countingWriter struct {
	io.Writer
	n int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.n += n
	return n, err
}

// compressors are reused, as each is larger than most pages.
var compressors = sync.Pool{New: func() any {
	compressor, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // Only an unknown level fails.
	return compressor
}}

func pack(write func(io.Writer) error) (packed, error) {
	began := time.Now()
	var buffer bytes.Buffer
	compressor := compressors.Get().(*gzip.Writer)
	compressor.Reset(&buffer)
	defer compressors.Put(compressor)
	defer compressor.Reset(nil)
	content := &countingWriter{Writer: compressor}
	if err := write(content); err != nil {
		return packed{}, err
	}
	err := compressor.Close()
	tag := fmt.Sprintf(`W/"%x"`, xxhash.Sum64(buffer.Bytes()))
	return packed{bytes.Clone(buffer.Bytes()), content.n, tag, time.Since(began)}, err
}

// outbox holds the answers that are on their way. When it is full, the client that has taken longest is cut off,
// so that clients that stall can neither use up the memory nor keep others out.
type outbox struct {
	capacity int
	mu       sync.Mutex
	// sending is in the order in which they began.
	sending []*sender
	held    int
}

type sender struct {
	control *http.ResponseController
	bytes   int
}

// send leaves the body compressed if the header says that it is.
func (o *outbox) send(w http.ResponseWriter, status int, body packed) {
	s := &sender{http.NewResponseController(w), len(body.compressed) + senderBytes}
	o.admit(s)
	defer o.release(s)
	var content io.Reader = bytes.NewReader(body.compressed)
	length := len(body.compressed)
	if w.Header().Get(encodingHeader) == "" {
		content, _ = gzip.NewReader(content) // It is what pack wrote.
		length = body.length
	}
	w.Header().Set("Content-Length", strconv.Itoa(length))
	w.WriteHeader(status)
	_, _ = io.Copy(w, content) // It fails only when the client has gone.
}

func (o *outbox) admit(s *sender) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.sending) > 0 && o.held+s.bytes > o.capacity {
		oldest := o.sending[0]
		_ = oldest.control.SetWriteDeadline(time.Now()) // It fails only when the client has gone.
		o.remove(0)
	}
	o.sending = append(o.sending, s)
	o.held += s.bytes
}

func (o *outbox) release(s *sender) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if at := slices.Index(o.sending, s); at >= 0 {
		o.remove(at)
	}
}

func (o *outbox) remove(at int) {
	o.held -= o.sending[at].bytes
	o.sending = slices.Delete(o.sending, at, at+1)
}
