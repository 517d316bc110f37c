package tlsconfig

import (
	"context"
	"errors"
	"time"
)

const (
	reviewInterval = time.Second
	// A fault that lasts is logged again after reminderInterval.
	reminderInterval = time.Minute
)

// Save writes a generated certificate to its directory, and lets [Source.Run] do so
// from now on. Call it once the member is sure to start. A nil source has nothing to save.
func (s *Source) Save() error {
	if s == nil || s.generated == nil {
		return nil
	}
	return s.generated.keep()
}

// Run follows the files and the clock until ctx ends. It closes the connections that
// are no longer trusted, renews a generated certificate, and logs what [Source.Check] finds.
func (s *Source) Run(ctx context.Context) {
	r := reviewer{Source: s}
	for tick := time.Tick(reviewInterval); ; {
		r.review(s.settings.Host.Now())
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// reviewer remembers what it has logged.
type reviewer struct {
	*Source
	fault    string
	logged   time.Time
	outdated *revocations
}

func (r *reviewer) review(now time.Time) {
	trusted, _ := r.trust() // Check reports it
	r.open.recheck(now, trusted, r.logger)

	if list := trusted.revoked; list != nil && list != r.outdated && !list.due.IsZero() && now.After(list.due) {
		r.outdated = list
		r.logger.Warn("a revocation list is past its next update, and stays in force; fetch the new one", "file", r.settings.CRLFile, "next-update", list.due)
	}

	err := r.Check(now)
	if r.generated != nil {
		err = errors.Join(err, r.generated.renew(now))
	}
	switch {
	case err == nil && r.fault != "":
		r.fault = ""
		r.logger.Info("the TLS files are in order again", "cert-file", r.settings.CertFile)
	case err != nil && (err.Error() != r.fault || now.Sub(r.logged) >= reminderInterval):
		r.fault, r.logged = err.Error(), now
		r.logger.Error("new TLS connections fail", "cert-file", r.settings.CertFile, "error", err)
	}
}
