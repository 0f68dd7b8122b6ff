"""The `models` collection."""

from orchestrator.store.base import Table, patient
from orchestrator.store.documents import CampaignDocument, ModelDocument


class Models(Table):
    """A model counts only once its campaign names the attempt that trained it."""

    def set_up(self) -> None:
        """They are looked up by campaign."""
        self.db.models.create_index([("campaign", 1), ("revision", -1), ("round", -1)])

    @patient
    def save(self, model: ModelDocument) -> None:
        """Harmless to repeat."""
        self.db.models.replace_one({"_id": model["_id"]}, model, upsert=True)

    @patient
    def current(self, campaign: CampaignDocument, arrays: bool = True) -> list[ModelDocument]:
        """The latest models of the campaign as it now is."""
        query = {"campaign": campaign["_id"], "attempt": campaign["models"]}
        return list(self.db.models.find(query, None if arrays else {"arrays": False}).sort("order"))

    @patient
    def attempts(self, campaign: CampaignDocument) -> list[str]:
        """Those that have stored models of its present revision and round."""
        query = {"campaign": campaign["_id"], "revision": campaign["revision"], "round": campaign["round"]}
        return list(self.db.models.distinct("attempt", query))

    @patient
    def names(self, name: str) -> list[str]:
        """Of all models that the campaign has ever had."""
        return list(self.db.models.distinct("name", {"campaign": name}))

    @patient
    def delete(self, name: str, attempts: list[str] | None = None) -> None:
        """Those of some attempts, or all of the campaign's."""
        self.db.models.delete_many({"campaign": name} | ({} if attempts is None else {"attempt": {"$in": attempts}}))
