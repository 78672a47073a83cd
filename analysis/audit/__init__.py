"""Detection of wrong labels from out-of-fold count maps. docs/audit.md describes the statistics."""

from analysis.audit.scoring import ImageAudit, PointFinding, Reason, audit_labels

__all__ = ["ImageAudit", "PointFinding", "Reason", "audit_labels"]
