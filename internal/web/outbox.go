package web

import (
	"bytes"
	"compress/flate"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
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

func pack(write func(io.Writer) error) (packed, error) {
	var buffer bytes.Buffer
	compressor, err := flate.NewWriter(&buffer, flate.BestSpeed)
	if err != nil {
		return packed{}, err
	}
	content := &countingWriter{Writer: compressor}
	if err := write(content); err != nil {
		return packed{}, err
	}
	err = compressor.Close()
	return packed{bytes.Clone(buffer.Bytes()), content.n}, err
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

func (o *outbox) send(w http.ResponseWriter, body packed) {
	s := &sender{http.NewResponseController(w), len(body.compressed) + senderBytes}
	o.admit(s)
	defer o.release(s)
	w.Header().Set("Content-Length", strconv.Itoa(body.length))
	_, _ = io.Copy(w, flate.NewReader(bytes.NewReader(body.compressed))) // It fails only when the client has gone.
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
