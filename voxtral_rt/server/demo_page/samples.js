/** Sample texts by language, each under the name of its button. */
export const SAMPLES = {
  en: {
    Greeting:
      "Hello, and thanks for calling. I start to speak before I have read all my text, and you can stop me at any time. " +
      "When you do, I know which words you heard.",
    Numbers: "Your order of 3 books comes to $42.50. It should reach you on March 14, before 6 pm.",
    Story:
      "The last train had gone, and the station was quiet. An old man sat under the clock with a small brown dog. " +
      "He had come every night for a year, and nobody knew why. Then, one cold evening, a light came down the line.",
  },
  fr: {
    Accueil:
      "Bonjour, et merci de votre appel. Votre colis arrivera demain matin. Vous pouvez m’interrompre à tout moment.",
  },
  es: {
    Saludo: "Hola, y gracias por llamar. Su paquete llegará mañana por la mañana. Puede interrumpirme cuando quiera.",
  },
  de: {
    Begrüßung:
      "Guten Tag, und danke für Ihren Anruf. Ihr Paket kommt morgen früh. Sie können mich jederzeit unterbrechen.",
  },
  it: {
    Saluto: "Buongiorno, e grazie per la chiamata. Il suo pacco arriverà domattina. Può interrompermi quando vuole.",
  },
  pt: {
    Saudação:
      "Olá, e obrigado pela sua chamada. A sua encomenda chega amanhã de manhã. Pode interromper quando quiser.",
  },
  nl: {
    Begroeting:
      "Goedendag, en bedankt voor uw telefoontje. Uw pakket komt morgenochtend. U kunt mij altijd onderbreken.",
  },
  ar: { ترحيب: "مرحبًا، وشكرًا على اتصالك. سيصل طلبك صباح الغد. يمكنك مقاطعتي في أي وقت، وسأعرف الكلمات التي سمعتها." },
  hi: { अभिवादन: "नमस्ते, कॉल करने के लिए धन्यवाद। आपका पार्सल कल सुबह पहुँचेगा। आप मुझे कभी भी रोक सकते हैं।" },
};

const TOKEN_MS = 30;

/** Pieces of a few letters, at about a language model's pace. */
export async function* asTokens(text) {
  for (const [token] of text.matchAll(/\s*\S{1,4}|\s+$/gu)) {
    yield token;
    await new Promise((resolve) => setTimeout(resolve, TOKEN_MS));
  }
}
