package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/timetext"
)

// maxSilenceBody has room for the longest texts, with every byte escaped.
const maxSilenceBody = 8 << 10

// silenceRequest is the body of a request to start or end a silence.
type silenceRequest struct {
	Finding string `json:"finding"`
	For     string `json:"for"`
	Reason  string `json:"reason"`
	By      string `json:"by"`
}

// refusal is an error that the client can mend.
type refusal struct {
	status int
	error
}

// silenceAction gives the silence that it started or ended.
type silenceAction func(r *http.Request, audit *Audit, asked silenceRequest) (finding.Silence, error)

// checkSilences refuses to take silences from people who are not known, or to lose them.
func (c Config) checkSilences() error {
	switch {
	case !c.AllowSilences:
	case c.Token == "" && !c.ProxyAuthenticates:
		return errors.New("serve.allow_silences needs AUDITOR_HTTP_TOKEN or serve.proxy_authenticates, also on loopback")
	case c.State == nil || c.State.Writer() == nil:
		return errors.New("serve.allow_silences needs a state file that this run writes")
	}
	return nil
}

func (s *handler) addSilenceRoutes(mux *http.ServeMux) {
	protection := http.NewCrossOriginProtection()
	// A proxy may pass on another Host than the one that the browser names as its origin.
	if public, err := url.Parse(s.PublicURL); err == nil && public.Host != "" {
		_ = protection.AddTrustedOrigin(public.Scheme + "://" + public.Host) // It takes any scheme and host.
	}
	mux.Handle("POST /silences", protection.Handler(s.silenceRoute(s.startSilence, http.StatusCreated, "./")))
	mux.Handle("DELETE /silences/{id}", protection.Handler(s.silenceRoute(s.endSilence, http.StatusOK, "../")))
	// A form cannot send DELETE.
	mux.Handle("POST /silences/{id}/end", protection.Handler(s.silenceRoute(s.endSilence, http.StatusOK, "../../")))
}

// silenceRoute answers a script with JSON, and sends a form back to the finding's page. Top leads from the route to the server's top.
func (s *handler) silenceRoute(act silenceAction, status int, top string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		audit := s.Feed.latest.Load()
		if audit == nil {
			notYet(w)
			return
		}
		asked, isForm, err := readSilenceRequest(w, r)
		var silence finding.Silence
		if err == nil {
			silence, err = act(r, audit, asked)
		}
		refused, isRefused := errors.AsType[refusal](err)
		switch {
		case isRefused:
			http.Error(w, audit.Masker.Text(refused.Error()), refused.status)
		case err != nil:
			s.Log.Error("cannot save a silence", "error", err)
			http.Error(w, "The silence could not be saved. The auditor's log says why.", http.StatusInternalServerError)
		case isForm:
			w.Header().Set("Location", top+"findings/"+url.PathEscape(asked.Finding)+"#silences")
			w.WriteHeader(http.StatusSeeOther)
		default:
			w.Header().Set("Content-Type", jsonType)
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(map[string]string{"id": silence.ID}) // It fails only when the client has gone.
		}
	}
}

func readSilenceRequest(w http.ResponseWriter, r *http.Request) (asked silenceRequest, isForm bool, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxSilenceBody))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return asked, false, refusal{http.StatusRequestEntityTooLarge, err}
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case err != nil, len(body) == 0:
	// curl calls whatever it sends a form.
	case mediaType == "application/x-www-form-urlencoded" && body[0] != '{':
		var form url.Values
		form, err = url.ParseQuery(string(body))
		asked = silenceRequest{form.Get("finding"), form.Get("for"), form.Get("reason"), form.Get("by")}
		isForm = true
	default:
		err = json.Unmarshal(body, &asked)
	}
	if err != nil {
		return asked, isForm, refusal{http.StatusBadRequest, errors.New(`send JSON with the texts "finding", "for", "reason" and "by"`)}
	}
	user, _, _ := r.BasicAuth()
	asked.By = cmp.Or(strings.TrimSpace(asked.By), user)
	return asked, isForm, nil
}

func (s *handler) startSilence(r *http.Request, audit *Audit, asked silenceRequest) (finding.Silence, error) {
	note := finding.Note{By: asked.By, Reason: asked.Reason}
	length, err := timetext.ParseDuration(asked.For)
	if err != nil {
		return finding.Silence{}, refusal{http.StatusBadRequest, errors.New(`"for" must be a length of time, such as 2h or 7d`)}
	}
	err = note.CheckSilence("", length)
	if err == nil && note.By == "" {
		err = errors.New(`a silence needs a name: give "by"`)
	}
	if err != nil {
		return finding.Silence{}, refusal{http.StatusBadRequest, err}
	}
	f := audit.Open[asked.Finding]
	if f == nil {
		return finding.Silence{}, refusal{http.StatusNotFound, errors.New("this audit has no open finding with that ID")}
	}
	selector, err := f.SilenceSelector()
	if err != nil {
		return finding.Silence{}, refusal{http.StatusBadRequest, err}
	}
	silence := finding.NewSilence(selector, note.Masked(audit.Masker.Text), time.Now(), length)
	err = s.State.Writer().AddSilence(context.WithoutCancel(r.Context()), &silence)
	return silence, err
}

func (s *handler) endSilence(r *http.Request, audit *Audit, asked silenceRequest) (finding.Silence, error) {
	note := finding.Note{By: asked.By, Reason: asked.Reason}
	if err := note.Check(""); err != nil {
		return finding.Silence{}, refusal{http.StatusBadRequest, err}
	}
	own, err := s.State.OwnSilences(r.Context())
	if err != nil {
		return finding.Silence{}, err
	}
	now := time.Now()
	at := slices.IndexFunc(own, func(s finding.Silence) bool { return s.ID == r.PathValue("id") && s.Until.After(now) })
	if at < 0 {
		return finding.Silence{}, refusal{http.StatusNotFound, errors.New("no silence with that ID holds")}
	}
	_, err = s.State.Writer().EndSilences(context.WithoutCancel(r.Context()), own[at].ID, now, note.Masked(audit.Masker.Text))
	return own[at], err
}
