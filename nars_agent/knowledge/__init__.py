"""Background knowledge: read, put into the vocabulary in use, checked, and kept."""

from nars_agent.knowledge.given import Knowledge, KnowledgeWarning
from nars_agent.knowledge.sources import Line, Source, read, read_question

__all__ = ["Knowledge", "KnowledgeWarning", "Line", "Source", "read", "read_question"]
